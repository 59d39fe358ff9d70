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

/// A kernel, for people.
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
  /// Uses the stored results, if the settings have an effort or a budget. It runs nothing. If the disk has the
  /// program, the stages run only once something is to be measured or shown.
  Compilation(const Module& module, CompileSettings settings);

  const CompileSettings& settings() const { return settings_; }
  /// The best so far.
  std::shared_ptr<const Program> program() const;
  /// Changes when program() may have.
  int revision() const { return revision_; }

  /// Whether tune() would measure. It does so at the symbols' hints, so a call with other sizes cannot serve.
  bool wants_tuning(std::span<const int64_t> sizes);

  /// Spends the budget, once: it does nothing after any region of its graph has been stopped, or while another thread
  /// measures. `inputs` are those of the run plan, or none.
  void tune(std::span<const void* const> inputs, Executor& executor, const tune::Observer& observer = {});

  /// Lends a tuner with no budget and made-up inputs, and adopts what it finds.
  void survey(Executor& executor, const tune::Observer& observer,
              const std::function<void(tune::Tuner&, const tune::Choices&)>& work);

  /// Generates each kernel of program() again, as text.
  std::vector<KernelText> kernel_texts();

  /// What went wrong with the store, if anything has.
  std::string store_problem() const;

 private:
  Threads threads(Executor& executor) const { return {&executor, std::max(settings_.threads, 1)}; }
  bool load_cached();
  void run_stages(const Module& module, Executor& executor);
  void run_deferred_stages(Executor& executor);
  void choose(const Graph& run, Executor& executor);
  double budget_seconds() const;
  void publish(Executor& executor);
  std::unique_lock<std::mutex> wait_for_measuring();
  void measure(Executor& executor, const std::function<void()>& work);
  /// Those of the run plan come first.
  std::vector<Kernel> all_kernels() const;
  std::vector<std::string> all_names() const;
  KernelText text_of(const Kernel& kernel, const std::string& name) const;
  void dump_program(const std::string& prefix);

  CompileSettings settings_;
  std::shared_ptr<const tune::Device> device_;
  Dump dump_;
  PlanCache cache_;
  Program outline_;  ///< Without plans and kernels.
  Schedule prepare_;
  tune::Key key_ = 0;
  double estimated_seconds_ = 0;
  tune::GraphRecord record_;  ///< As it was at the compile.
  std::atomic<bool> pending_ = false;

  std::mutex measuring_;            ///< Guards these three.
  std::optional<Module> deferred_;  ///< If its program came from the disk, and there are no choices yet.
  std::optional<tune::Choices> choices_;
  tune::CodeCache code_;
  std::atomic<int> measuring_process_ = 0;
  std::atomic<int> measuring_thread_ = 0;

  mutable std::mutex publishing_;  ///< Guards these two.
  std::shared_ptr<const Program> program_;
  std::string store_problem_;
  std::atomic<int> revision_ = 0;
};

}  // namespace fusee
