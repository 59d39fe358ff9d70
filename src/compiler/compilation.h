// A compilation holds the best program so far for one graph, and improves it by measuring.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "compiler/compile.h"
#include "compiler/dump.h"
#include "compiler/plan_cache.h"
#include "tune/tuner.h"

namespace fusee {

/// A kernel as text, for dumps and reports.
struct KernelText {
  std::string name;
  std::string description;
  std::string llvm_ir;
  std::string assembly;
};

/// A compiled graph that measurement can still improve. It holds no weights, and may be used from many threads.
///
/// All its programs have the same ports and the same prepare plan, and give the same bits.
class Compilation {
 public:
  /// Compiles the module, with the stored tuning results if the settings have an effort or a budget. It runs no kernel.
  /// If the disk cache has the program, the stages are deferred until something is to be measured or shown.
  Compilation(const Module& module, CompileSettings settings);

  /// A compilation of the same graph, with these sizes for its hints. For the background thread; it may be cancelled.
  std::shared_ptr<Compilation> at_sizes(std::span<const int64_t> sizes);

  const CompileSettings& settings() const { return settings_; }
  const tune::Device& device() const { return *device_; }
  /// The best program so far.
  std::shared_ptr<const Program> program() const;
  /// Changes whenever program() may have changed.
  int revision() const { return revision_; }

  /// Whether tune() would measure anything. Tuning runs at the symbols' hints, so this is false for a call with other
  /// sizes.
  bool wants_tuning(std::span<const int64_t> sizes);

  /// Spends the budget, once: it does nothing after any region of its graph has been stopped, or while another thread
  /// measures. `inputs` are those of the run plan, or none.
  void tune(std::span<const void* const> inputs, Executor& executor, const tune::Observer& observer = {});

  /// Makes a CallTimer for a host's calls.
  using LiveCalls = std::function<std::unique_ptr<tune::CallTimer>(tune::Assembler)>;
  /// For the background thread: runs one race in the host's calls. Returns false once the graph is settled.
  bool take_turn(const LiveCalls& make_timer);
  /// Whether earlier tuning has left nothing for take_turn().
  bool was_settled() const { return tune::is_settled(record_, tune::kLongestBudgetSeconds); }
  /// Whether another thread is waiting to measure or to list the code.
  bool is_awaited() const { return waiting_threads_ > 0; }

  /// Calls `work` with a tuner that has no budget and uses synthetic inputs, and then adopts what the tuner found.
  void survey(Executor& executor, const tune::Observer& observer,
              const std::function<void(tune::Tuner&, const tune::Choices&)>& work);

  /// Generates each kernel of program() again, as text.
  std::vector<KernelText> kernel_texts();

  /// What went wrong with the store, if anything has. It is cheap enough for each call.
  std::string store_problem() const;

 private:
  Compilation(const Compilation& other, std::vector<Symbol> symbols);

  Threads threads(Executor& executor) const { return {&executor, std::max(settings_.threads, 1)}; }
  tune::Generator generator() const;
  bool load_cached(const std::vector<Symbol>& symbols);
  void run_stages(const Module& module, Threads team);
  void run_deferred_stages(Threads team);
  void choose(const Graph& run, Threads team);
  double budget_seconds() const;
  void publish(Threads team);
  /// Whether this is a forked child, and the thread that was measuring is gone.
  bool is_locked_by_parent() const;
  std::unique_lock<std::mutex> wait_for_measuring();
  void measure(Threads team, const std::function<void()>& work);
  Program assemble(const Schedule& run, Threads team);
  /// Null for a device whose calls cannot be timed.
  std::unique_ptr<tune::CallTimer> repeated_calls(std::span<const void* const> inputs, Threads team);
  /// The run plan's kernels, followed by the prepare plan's.
  std::vector<Kernel> all_kernels(const Schedule& run) const;
  std::vector<std::string> all_names(const Schedule& run) const;
  KernelText text_of(const Kernel& kernel, const std::string& name) const;
  void dump_program(const std::string& prefix);

  CompileSettings settings_;
  std::shared_ptr<const tune::Device> device_;
  Dump dump_;
  PlanCache cache_;
  Program outline_;  ///< The program without its plans and kernels.
  Schedule prepare_;
  tune::Key key_ = 0;
  double estimated_seconds_ = 0;
  tune::GraphRecord record_;  ///< The store's record of this graph at the time of the compile.
  std::atomic<bool> pending_ = false;

  std::mutex measuring_;            ///< Guards these four.
  std::optional<Module> deferred_;  ///< Set while a cached program is in use and the stages have not run.
  std::optional<tune::Choices> choices_;
  tune::CodeCache code_;
  double unrecorded_seconds_ = 0;  ///< Spent in turns, and not yet in the graph's record.
  std::atomic<int> waiting_threads_ = 0;
  std::atomic<int> measuring_process_ = 0;
  std::atomic<int> measuring_thread_ = 0;

  mutable std::mutex publishing_;  ///< Guards these two.
  std::shared_ptr<const Program> program_;
  std::string store_problem_;
  std::atomic<bool> has_store_problem_ = false;
  std::atomic<int> revision_ = 0;
};

}  // namespace fusee
