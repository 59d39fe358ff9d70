#include "runtime/run_plan.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <exception>
#include <optional>
#include <utility>

#include "runtime/fault.h"
#include "runtime/interruption.h"
#include "runtime/spin.h"
#include "shape/integer.h"
#include "support/float_mode.h"
#include "support/stopwatch.h"
#include "support/trace.h"

namespace fusee {
namespace {

struct alignas(64) PaddedCounter {
  std::atomic<int64_t> value = 0;
};

/// Shares out the time that passes between the kernels that run. It has a cache line to itself.
class alignas(64) StepClock {
 public:
  static constexpr int kNoKernel = -1;

  explicit StepClock(std::span<double> totals) : totals_(totals) {}

  void switch_to(int kernel) {
    const double now = stopwatch_.seconds();
    if (kernel_ != kNoKernel) totals_[kernel_] += now - since_;
    kernel_ = kernel;
    since_ = now;
  }

 private:
  std::span<double> totals_;
  Stopwatch stopwatch_;
  int kernel_ = kNoKernel;
  double since_ = 0;
};

/// The state that the threads of one parallel region share.
///
/// Each thread owns a contiguous part of a step's tasks, so that it reads the data that it wrote a step earlier. A
/// thread that has finished its part steals unclaimed tasks from the others. A barrier waits for tasks, not for
/// threads, so a descheduled thread delays only a step in which it has claimed a task. To allow that, tasks are
/// numbered consecutively across all steps.
class Region {
 public:
  Region(const SizedPlan& plan, std::span<const KernelFunction> code, std::span<void*> buffers, std::byte* scratch,
         int threads)
      : plan_(plan), code_(code), buffers_(buffers), scratch_(scratch), workers_(threads) {}

  /// Makes the caller's thread reuse `span` for each step, from the barrier before the step to the barrier after it.
  void trace_steps(trace::Span& span, std::span<const KernelImage> images) {
    span_ = &span;
    images_ = images;
  }

  /// Makes the caller's thread add the time of each step to its kernel's total.
  void time_steps(std::span<double> totals) { clock_.emplace(totals); }
  void stop_timing() {
    if (clock_) clock_->switch_to(StepClock::kNoKernel);
  }

  void work(const Segment& segment, int thread, int granted) {
    Progress self{
        thread,
        granted,
        {.sizes = plan_.sizes.data(), .scratch = scratch_ + thread * plan_.scratch_bytes, .math = math_table()},
        thread == 0 ? span_ : nullptr};
    const auto first_loop = std::ranges::lower_bound(plan_.loops, segment.begin, {}, &SizedPlan::Loop::begin);
    run_steps(self, segment.begin, segment.end, first_loop - plan_.loops.begin());
  }

  void throw_any_fault(RunProgress& progress) const {
    if (interruption_) std::rethrow_exception(interruption_);
    const Worker* earliest = nullptr;
    for (const Worker& worker : workers_) {
      if (worker.failed && (!earliest || worker.failed < earliest->failed)) earliest = &worker;
    }
    if (!earliest) return;
    progress.last_step = earliest->failed->step;
    const KernelFrame& report = earliest->report;
    throw_fault(static_cast<Fault>(report.fault), earliest->failed->step->origin, report.bad_index,
                report.bad_index_extent);
  }

 private:
  struct Worker {
    PaddedCounter claimed;  ///< The number of a step's first task, plus how many of this thread's part are taken.
    const SizedPlan::Launch* failed = nullptr;
    KernelFrame report;
  };

  /// One thread's position in the plan. All threads take the same path, except that the caller's thread runs serial
  /// loops alone.
  struct Progress {
    int thread;
    int granted;
    KernelFrame frame;
    trace::Span* span;
    int64_t begun = 0;       ///< Tasks in all steps reached so far. Consecutive serial steps count as one.
    int64_t finished = 0;    ///< Tasks that this thread has finished since the last barrier.
    int64_t stopped_at = 0;  ///< The number of the task after the last that this thread took.
    size_t decisions = 0;
    bool in_step = false;  ///< Whether a step has begun since the last barrier.
    bool after_serial = true;
  };

  /// Runs the launches in [begin, end). `loop` is the index of the first loop that may begin among them.
  void run_steps(Progress& self, size_t begin, size_t end, size_t loop) {
    while (begin < end) {
      if (loop < plan_.loops.size() && plan_.loops[loop].begin == begin) {
        run_loop(self, loop);
        begin = plan_.loops[loop].end;
        loop = plan_.loops[loop].successor;
      } else {
        run_launch(self, plan_.launches[begin++]);
      }
    }
  }

  void begin_step(Progress& self, bool serial) {
    if (self.granted == 1 || (self.in_step && serial && self.after_serial)) return;
    if (self.in_step) wait_for_tasks(self);
    self.in_step = true;
    self.after_serial = serial;
    if (!serial) return;
    ++self.begun;
    if (self.thread == 0) ++self.finished;
  }

  void run_launch(Progress& self, const SizedPlan::Launch& launch) {
    const bool serial = self.granted == 1 || launch.serial();
    begin_step(self, serial);
    if (self.thread == 0 && clock_) clock_->switch_to(launch.step->kernel);
    if (self.span) {
      self.span->next(images_[launch.step->kernel].name, trace::Kind::kKernel);
      self.span->describe("{} tasks", launch.tasks);
    }

    Worker& worker = workers_[self.thread];
    self.frame.buffers = buffers_.data() + launch.first_address;
    // Skip kernels after a fault: they would work on invalid values, and might overwrite an input.
    const KernelFunction kernel = failed_.load(std::memory_order_relaxed) ? nullptr : code_[launch.step->kernel];
    if (!serial) {
      for (int turn = 0; turn < self.granted; ++turn) drain(self, launch, (self.thread + turn) % self.granted, kernel);
      self.begun += launch.tasks;
    } else if (kernel && self.thread == 0) {
      kernel(&self.frame, 0, launch.tasks);
    }
    if (self.frame.fault != 0 && !worker.failed) {
      worker.failed = &launch;
      worker.report = self.frame;
      failed_.store(true, std::memory_order_relaxed);
    }
  }

  void run_loop(Progress& self, size_t index) {
    const SizedPlan::Loop& loop = plan_.loops[index];
    trace::Span* const span = self.span;
    int64_t trip = 0;
    for (; joins_trip(self, loop, trip); ++trip) {
      // Later trips share one span, since a span for each step of each trip would make the trace unbounded.
      if (trip == 1 && span) std::exchange(self.span, nullptr)->next("further trips", trace::Kind::kKernel);
      run_steps(self, loop.begin, loop.end, index + 1);
    }
    if (trip > 1 && span) span->describe("{} trips", trip - 1);
    self.span = span;
  }

  /// Whether this thread takes part in `trip`. The caller's thread decides in a serial step, and tells the other
  /// threads unless the loop is serial.
  bool joins_trip(Progress& self, const SizedPlan::Loop& loop, int64_t trip) {
    begin_step(self, true);
    if (self.granted == 1 || loop.serial) return self.thread == 0 && begin_trip(loop, trip);
    // The next decision may be written before all threads have read this one, so decisions alternate between two slots.
    bool& decision = decisions_[self.decisions++ % 2];
    if (self.thread == 0) decision = begin_trip(loop, trip);
    // No thread may miss a decision, so this barrier counts one task for each thread.
    self.begun += self.granted;
    ++self.finished;
    wait_for_tasks(self);
    return decision;
  }

  /// If the trip runs, writes its index and advances the cursors. Otherwise rewinds the cursors and returns false. No
  /// trip follows a fault, which could have corrupted the condition that ends the loop.
  bool begin_trip(const SizedPlan::Loop& loop, int64_t trip) {
    if (trip > 0) allow_interruption(loop.work);
    const std::optional<size_t>& condition = trip == 0 ? loop.first_condition : loop.next_condition;
    const bool runs = trip < loop.trips && !failed_.load(std::memory_order_relaxed) &&
                      (!condition || *static_cast<const uint8_t*>(buffers_[*condition]) != 0);
    if (runs) *static_cast<int64_t*>(buffers_[loop.index]) = trip;
    if (trip == 0) return runs;
    for (const auto& [buffer, stride] : loop.cursors) {
      buffers_[buffer] = static_cast<std::byte*>(buffers_[buffer]) + stride * (runs ? 1 : 1 - trip);
    }
    return runs;
  }

  /// An interruption ends the call as a fault does, since no exception may leave a parallel region.
  void allow_interruption(int64_t work) {
    if (interruption_) return;
    try {
      timer_.add(work);
    } catch (...) {
      interruption_ = std::current_exception();
      failed_.store(true, std::memory_order_relaxed);
    }
  }

  /// Runs the unclaimed tasks of `owner`'s part. Claims shrink toward the end of the part, which balances the threads.
  void drain(Progress& self, const SizedPlan::Launch& launch, int owner, KernelFunction kernel) {
    const int64_t begin = launch.tasks * owner / self.granted;
    const int64_t count = launch.tasks * (owner + 1) / self.granted - begin;
    std::atomic<int64_t>& claimed = workers_[owner].claimed.value;
    for (int64_t seen = claimed.load(std::memory_order_relaxed);;) {
      const int64_t taken = std::max<int64_t>(seen - self.begun, 0);
      if (taken >= count) return;
      const int64_t next = std::min(count, taken + std::max(launch.grain, (count - taken) / 4));
      if (!claimed.compare_exchange_weak(seen, self.begun + next, std::memory_order_relaxed)) continue;
      self.frame.resumes = begin + taken > 0 && self.stopped_at == self.begun + begin + taken ? 1 : 0;
      self.frame.continues_step = self.stopped_at > self.begun ? 1 : 0;
      if (kernel) kernel(&self.frame, begin + taken, begin + next);
      self.frame.resumes = self.frame.continues_step = 0;
      self.stopped_at = self.begun + begin + next;
      self.finished += next - taken;
      seen = self.begun + next;
    }
  }

  void wait_for_tasks(Progress& self) {
    self.in_step = false;
    if (self.finished > 0) finished_.value.fetch_add(std::exchange(self.finished, 0), std::memory_order_release);
    spin_until([&] { return finished_.value.load(std::memory_order_acquire) >= self.begun; });
  }

  const SizedPlan& plan_;
  std::span<const KernelFunction> code_;
  std::span<void*> buffers_;
  std::byte* scratch_;
  std::vector<Worker> workers_;
  trace::Span* span_ = nullptr;
  std::span<const KernelImage> images_;
  std::optional<StepClock> clock_;
  std::atomic<bool> failed_ = false;
  PaddedCounter finished_;
  std::array<bool, 2> decisions_{};
  InterruptionTimer timer_;
  std::exception_ptr interruption_;
};

void run_segment(Region& region, const Segment& segment, Executor& executor, int threads, int useful) {
  if (useful == 1) {
    region.work(segment, 0, 1);
  } else {
    std::fenv_t mode;
    std::fegetenv(&mode);
    // OpenMP destroys the threads that a smaller team leaves out, so ask for all of them, and let the spare ones
    // return.
    executor.parallel(threads, [&](int thread, int granted) {
      if (thread >= useful) return;
      std::optional<FloatModeScope> borrowed;
      if (thread != 0) borrowed.emplace(&mode);
      region.work(segment, thread, std::min(granted, useful));
    });
  }
}

}  // namespace

void run_plan(const SizedPlan& plan, std::span<const KernelFunction> code, std::span<const void* const> inputs,
              std::span<void* const> outputs, ArenaPool& arenas, Executor& executor, int threads,
              const RunProbes& probes, std::span<const Segment> segments, const SegmentHook& hook,
              RunProgress* progress) {
  const std::span<const KernelImage> traced = probes.traced;
  trace::Span span;
  if (!traced.empty()) {
    span.next("bind buffers");
    span.describe("an arena of {} bytes", plan.arena_bytes);
  }
  const int useful = static_cast<int>(std::clamp<int64_t>(threads, 1, plan.useful_threads));
  const ArenaPool::Lease arena(arenas, checked_add(plan.arena_bytes, checked_mul(plan.scratch_bytes, useful)));

  RunProgress unwanted;
  RunProgress& reached = progress ? *progress : unwanted;
  const Segment whole{.end = plan.launches.size()};
  for (const Segment& segment : segments.empty() ? std::span(&whole, 1) : segments) {
    if (hook) {
      if (!traced.empty()) span.next("trade tensors");
      hook(segment);
    }
    std::vector<void*> buffers = plan.bind_buffers(inputs, outputs, arena.data());
    Region region(plan, code, buffers, arena.data() + plan.arena_bytes, useful);
    if (!traced.empty()) region.trace_steps(span, traced);
    if (segment.end > 0) reached.last_step = plan.launches[segment.end - 1].step;
    if (!probes.kernel_seconds.empty()) region.time_steps(probes.kernel_seconds);
    run_segment(region, segment, executor, threads, useful);
    region.stop_timing();
    region.throw_any_fault(reached);
  }
}

}  // namespace fusee
