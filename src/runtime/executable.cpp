#include "runtime/executable.h"

#include <algorithm>
#include <mutex>
#include <thread>

#include "plan/target.h"
#include "runtime/run_plan.h"
#include "support/call_log.h"
#include "support/error.h"
#include "support/float_mode.h"
#include "support/fork.h"
#include "support/stopwatch.h"
#include "support/trace.h"

namespace fusee {

namespace {

/// Frees the arenas that the programs of one graph needed, when the last of those is gone.
class ArenaClaim {
 public:
  ArenaClaim() = default;
  ~ArenaClaim() { pool_->retire(most_bytes_); }
  ArenaClaim(const ArenaClaim&) = delete;
  ArenaClaim& operator=(const ArenaClaim&) = delete;

  ArenaPool& pool() const { return *pool_; }
  void raise_to(size_t bytes) {
    const BriefLock lock(mutex_);
    most_bytes_ = std::max(most_bytes_, bytes);
  }

 private:
  std::shared_ptr<ArenaPool> pool_ = ArenaPool::shared();
  std::mutex mutex_;
  size_t most_bytes_ = 0;
};

}  // namespace

struct Executable::State {
  State(Program compiled, std::span<const KernelImage> mapped, std::shared_ptr<ArenaClaim> claim, Tenure tenure)
      : program(std::move(compiled)), code(mapped, tenure), arenas(std::move(claim)) {
    if (!program.run.phases.empty()) phased.emplace(program);
  }
  ~State() { arenas->raise_to(phased ? phased->most_bytes() : most_bytes); }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  /// The run plan at these sizes. The latest one is cached, since most calls have the sizes of the previous call.
  std::shared_ptr<const SizedPlan> sized(std::span<const int64_t> sizes) const {
    const BriefLock lock(mutex);
    if (!latest || !std::ranges::equal(latest->sizes, sizes)) {
      check_sizes(program.requirements, program.symbols, sizes);
      latest = std::make_shared<const SizedPlan>(program.run, sizes);
      most_bytes = std::max(most_bytes, static_cast<size_t>(latest->arena_bytes) + latest->scratch_bytes);
    }
    return latest;
  }

  /// For RunProbes: the kernels if this thread is being traced, and otherwise none.
  std::span<const KernelImage> traced() const {
    return trace::active() ? std::span(program.kernels) : std::span<const KernelImage>();
  }

  Program program;
  MappedCode code;
  std::optional<PhasedPlan> phased;
  std::shared_ptr<ArenaClaim> arenas;
  /// For the threads' scratch in a phase. In the shared pool, so many small leases would look like small calls.
  mutable ArenaPool scratch;
  mutable std::mutex mutex;
  mutable std::shared_ptr<const SizedPlan> latest;
  mutable size_t most_bytes = 0;  ///< The largest arena that any call has needed.
};

/// Times one run, if the executable has a listener.
class Executable::TimedRun {
 public:
  explicit TimedRun(const Executable& executable) : executable_(executable), listener_(executable.listener_.lock()) {
    if (!listener_) return;
    if (executable.times_kernels_) kernel_seconds_.resize(executable.program().kernels.size());
    stopwatch_.emplace();
  }

  RunProbes probes() { return {executable_.state_->traced(), kernel_seconds_}; }
  void report(std::span<const int64_t> sizes) const {
    if (listener_ && stopwatch_) listener_->ran({executable_, sizes, stopwatch_->seconds(), kernel_seconds_});
  }

 private:
  calls::Charge charge_{calls::Work::kKernels};
  const Executable& executable_;
  std::shared_ptr<RunListener> listener_;
  std::vector<double> kernel_seconds_;
  std::optional<Stopwatch> stopwatch_;
};

namespace {

void require_count(std::string_view what, size_t given, size_t expected) {
  require(given == expected, "the graph has {} {}, but the call gives {}", expected, what, given);
}

std::span<const KernelImage> kernels_for_host(const Program& program) {
  require(host_runs(program.isa), "this CPU cannot run {} code; its best ISA is {}", to_string(program.isa),
          to_string(best_host_isa()));
  return program.kernels;
}

}  // namespace

Executable::Executable(const Program& program) : Executable(program, kernels_for_host(program)) {}

Executable::Executable(const Program& program, std::span<const KernelImage> mapped) {
  trace::Span span("map code");
  const ForkDelay delay;
  span.describe("{} kernels", program.kernels.size());
  state_ = std::make_shared<const State>(program, mapped, std::make_shared<ArenaClaim>(), Tenure::kLasting);
}

std::shared_ptr<const Executable> Executable::successor(const Program& program, Tenure tenure) const {
  const trace::Span span("map code");
  const ForkDelay delay;
  return std::shared_ptr<const Executable>(
      new Executable(std::make_shared<const State>(program, kernels_for_host(program), state_->arenas, tenure)));
}

std::shared_ptr<const Executable> Executable::watched(std::weak_ptr<RunListener> listener, bool times_kernels) const {
  const std::shared_ptr<Executable> copy(new Executable(state_));
  copy->listener_ = std::move(listener);
  copy->times_kernels_ = times_kernels;
  return copy;
}

void Executable::check_counts(size_t sizes, size_t inputs, const Prepared* prepared, size_t outputs) const {
  require_count("symbols", sizes, program().symbols.size());
  require_count("inputs", inputs, program().inputs().size());
  require_count("outputs", outputs, program().outputs().size());
  require_count("prepared weights", prepared ? prepared->buffers().size() : 0, program().prepare.outputs.size());
}

std::shared_ptr<const SizedPlan> Executable::plan_for(std::span<const int64_t> sizes, size_t inputs,
                                                      const Prepared* prepared, size_t outputs) const {
  check_counts(sizes.size(), inputs, prepared, outputs);
  return state_->sized(sizes);
}

Executable::~Executable() = default;

const Program& Executable::program() const { return state_->program; }

int64_t Executable::cycles(std::span<const int64_t> sizes, int threads) const {
  require_count("symbols", sizes.size(), program().symbols.size());
  const std::shared_ptr<const SizedPlan> sized = state_->sized(sizes);
  return sized->work / std::clamp<int64_t>(threads, 1, sized->useful_threads);
}

std::shared_ptr<const Prepared> Executable::reserve() const {
  constexpr size_t kLeastBytes = size_t{16} << 20;
  const trace::Span span("reserve memory");
  try {
    auto reserved = std::make_shared<const Prepared>(program().prepare.outputs);
    if (reserved->pages().size() < kLeastBytes) return nullptr;
    std::thread([reserved] { reserved->pages().populate([&] { return reserved.use_count() > 1; }); }).detach();
    return reserved;
  } catch (const std::runtime_error&) {
    return nullptr;  // There is no memory or no thread, which is for prepare() to find out.
  }
}

std::shared_ptr<const Prepared> Executable::prepare(std::span<const void* const> inputs, Threads threads,
                                                    std::shared_ptr<const Prepared> reserved,
                                                    const SegmentHook& hook) const {
  const Plan& plan = program().prepare;
  require_count("inputs", inputs.size(), plan.inputs.size());
  if (plan.outputs.empty()) return nullptr;
  trace::Span span("prepare weights");
  trace::Span step("size the plan");
  auto prepared = reserved ? std::move(reserved) : std::make_shared<const Prepared>(plan.outputs);
  span.describe("{} tensors, {} bytes", plan.outputs.size(), prepared->pages().size());
  const SizedPlan sized(plan, {});
  ArenaPool once;
  if (sized.useful_threads > 1) threads.start();
  const FloatModeScope default_mode;
  step.close();
  run_plan(sized, state_->code.entries(), inputs, prepared->buffers(), once, *threads.executor, threads.count,
           {state_->traced()}, hook ? segments_of(plan, sized) : std::vector<Segment>(), hook);
  step.next("free memory");
  return prepared;
}

void Executable::run(std::span<const int64_t> sizes, std::span<const void* const> inputs, const Prepared* prepared,
                     std::span<void* const> outputs, Threads threads, const SegmentHook& hook,
                     RunProgress* progress) const {
  if (state_->phased) {
    invariant(!hook, "a plan in phases has no segments");
    return run_allocating(sizes, inputs, prepared, {outputs.begin(), outputs.end()}, {}, threads, progress);
  }
  const trace::Span span("run");
  trace::Span step("size the plan");
  const std::shared_ptr<const SizedPlan> sized = plan_for(sizes, inputs.size(), prepared, outputs.size());
  const std::vector<const void*> all_inputs = run_inputs(inputs, prepared);
  const std::vector<Segment> segments = hook ? segments_of(program().run, *sized) : std::vector<Segment>();
  step.close();
  TimedRun timed(*this);
  run_plan(*sized, state_->code.entries(), all_inputs, outputs, state_->arenas->pool(), *threads.executor,
           threads.count, timed.probes(), segments, hook, progress);
  timed.report(sizes);
}

void Executable::run_allocating(std::span<const int64_t> sizes, std::span<const void* const> inputs,
                                const Prepared* prepared, std::vector<std::optional<void*>> outputs,
                                const AllocateOutput& allocate, Threads threads, RunProgress* progress) const {
  check_counts(sizes.size(), inputs.size(), prepared, outputs.size());
  std::vector<void*> known;
  bool waits = false;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Port& port = program().outputs()[i];
    const bool from_data = state_->phased && is_from_data(port.type.shape, program().symbols);
    require(!from_data || !outputs[i], "the size of the output {} is not known before the run", port.name);
    waits = waits || from_data;
    if (!waits && !outputs[i]) outputs[i] = allocate(i, sizes);
    known.push_back(outputs[i].value_or(nullptr));
  }
  if (!state_->phased) return run(sizes, inputs, prepared, known, threads, {}, progress);

  const trace::Span span("run");
  check_sizes(program().requirements, program().symbols, sizes);
  if (progress && !program().run.steps.empty()) progress->last_step = &program().run.steps.back();
  const std::vector<const void*> all_inputs = run_inputs(inputs, prepared);
  TimedRun timed(*this);
  state_->phased->run(sizes, outputs, allocate, state_->arenas->pool(),
                      [&](const SizedPlan& steps, std::span<void* const> buffers) {
                        run_plan(steps, state_->code.entries(), all_inputs, buffers, state_->scratch, *threads.executor,
                                 threads.count, timed.probes());
                      });
  timed.report(sizes);
}

std::vector<Tensor> Executable::operator()(std::span<const Tensor> inputs, std::span<const int64_t> given,
                                           Threads threads) const {
  const std::vector<int64_t> sizes = with_own_symbols(given, program().symbols);
  require_count("symbols", sizes.size(), program().symbols.size());
  require_count("inputs", inputs.size(), program().inputs().size());
  check_sizes(program().requirements, program().symbols, sizes);
  std::vector<const void*> sources;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = program().inputs()[i];
    const std::vector<int64_t> shape = evaluate(port.type.shape, sizes);
    const Type expected{port.type.dtype, Shape(shape.begin(), shape.end())};
    const Type type{inputs[i].dtype, Shape(inputs[i].shape.begin(), inputs[i].shape.end())};
    if (type != expected) fail("the input {} is {}, but must be {}", port.name, to_string(type), to_string(expected));
    sources.push_back(inputs[i].bytes.data());
  }
  std::vector<Tensor> outputs(program().outputs().size());
  const auto allocate = [&](size_t i, std::span<const int64_t> found) {
    const Type& type = program().outputs()[i].type;
    return (outputs[i] = Tensor::zeros(type.dtype, evaluate(type.shape, found))).bytes.data();
  };
  run_allocating(sizes, sources, prepare(sources, threads).get(), std::vector<std::optional<void*>>(outputs.size()),
                 allocate, threads);
  return outputs;
}

}  // namespace fusee
