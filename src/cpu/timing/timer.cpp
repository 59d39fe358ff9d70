#include "cpu/timing/timer.h"

#include <algorithm>
#include <map>
#include <set>

#include "cpu/family.h"
#include "cpu/timing/machine.h"
#include "runtime/run_plan.h"
#include "schedule/traffic.h"
#include "shape/integer.h"
#include "support/stopwatch.h"
#include "tune/synthetic_values.h"

namespace fusee::cpu {
namespace {

using tune::Contender;
using tune::IntegerRange;
using Space = Location::Space;

/// A sample is at least this long, so that the clock's own time does not count.
constexpr double kShortestSample = 20e-6;
/// The rate of setting up a bench: getting pages from the system, which is slow in a virtual machine, and filling and
/// comparing them for each contender.
constexpr double kSetUpBytesPerSecond = 3e8;

// The steps that a trial adds to the contender's. A step that walks over memory has one task for each cache line.

std::byte* line_at(const KernelFrame* frame, int64_t line) {
  return static_cast<std::byte*>(frame->buffers[0]) + line * kLineBytes;
}

void evict(KernelFrame* frame, int64_t begin, int64_t end) { evict_lines(line_at(frame, begin), end - begin); }

void rewrite(KernelFrame* frame, int64_t begin, int64_t end) {
  for (int64_t line = begin; line < end; ++line) {
    volatile std::byte* byte = line_at(frame, line);
    const std::byte value = *byte;
    *byte = value;
  }
}

double now() {
  static const Stopwatch kClock;
  return kClock.seconds();
}

template <int kSign>
void add_time(KernelFrame* frame, int64_t /*begin*/, int64_t /*end*/) {
  *static_cast<double*>(frame->buffers[0]) += kSign * now();
}

std::vector<KernelImage> images_of(const std::vector<Contender>& contenders) {
  std::vector<KernelImage> images;
  for (const Contender& contender : contenders) {
    for (const Contender::Call& call : contender.calls) images.push_back(*call.image);
  }
  return images;
}

/// The bytes that one run of a plan reads or writes.
int64_t bytes_touched(const Schedule& schedule, std::span<const int64_t> sizes) {
  std::map<int, Traffic> by_kernel;
  std::map<int, double> by_port;
  for (size_t step = 0; step < schedule.step_infos.size(); ++step) {
    const Step& call = schedule.plan.steps[step];
    if (!by_kernel.contains(call.kernel)) by_kernel[call.kernel] = traffic(schedule, step, sizes);
    for (size_t slot = 0; slot < call.buffers.size(); ++slot) {
      if (call.buffers[slot].space == Space::kArena) continue;
      double& bytes = by_port[schedule.step_infos[step].operands[slot].buffer];
      bytes = std::max(bytes, by_kernel[call.kernel].buffer_bytes[slot]);
    }
  }
  int64_t bytes = SizedPlan(schedule.plan, sizes).arena_bytes;
  for (const auto& entry : by_port) bytes += static_cast<int64_t>(entry.second);
  return bytes;
}

int64_t useful_threads(const Schedule& schedule, std::span<const int64_t> sizes, int threads) {
  return std::min<int64_t>(SizedPlan(schedule.plan, sizes).useful_threads, threads);
}

/// The conditions under which a model runs its kernels.
struct Setting {
  std::span<const int64_t> sizes;
  std::span<const void* const> inputs;
  Threads threads;
  int64_t useful_threads = 1;
  Residence residence = Residence::kMemory;
  int64_t most_bytes = 0;  ///< The most memory that a bench may take.
  /// Shared by the benches, one after another, so that their pages stay mapped.
  ArenaPool buffers;
  ArenaPool scratch;
};

class Bench final : public tune::Bench {
 public:
  Bench(Setting& setting, std::vector<Contender> contenders, double seconds_left);

  bool matches(int contender) override;
  double sample(int contender) override;

 private:
  struct Buffer {
    std::span<std::byte> bytes;
    DType dtype;
    bool input = false;  ///< Whether it is an input of the model.
    bool own = true;
    std::byte* expected = nullptr;  ///< What contender 0 writes, if it does.
  };
  class Trial;

  bool stays_warm() const;
  void place_buffers(double seconds_left);
  void run_reference();
  void fill_buffers(const std::function<bool(int id)>& wanted);

  Setting& setting_;
  std::vector<Contender> contenders_;
  std::vector<Residence> residences_;  ///< For each contender.
  MappedCode code_;
  std::map<int, Buffer> buffers_;
  std::optional<ArenaPool::Lease> memory_;
  std::span<std::byte> sweep_;
  IntegerRange integers_;
  int repeats_ = 1;
  double seconds_ = 0;  ///< The trials' clock steps add to it.
  std::vector<std::unique_ptr<const Trial>> trials_;
};

/// A plan that prepares the caches, and runs a contender between two readings of the clock. All of it is one parallel
/// region, as in the model, so the time includes a barrier but not the waking of threads.
class Bench::Trial {
 public:
  Trial(Bench& bench, int contender) : bench_(bench) {
    size_t first_kernel = 0;
    for (int earlier = 0; earlier < contender; ++earlier) first_kernel += bench.contenders_[earlier].calls.size();
    const Contender& timed = bench.contenders_[contender];
    const Residence residence = bench.residences_[contender];
    const bool stays_warm = residence == Residence::kCoreCache;
    for (int repeat = 0; repeat < bench.repeats_; ++repeat) {
      if (repeat == 0 || !stays_warm) {
        prepare_caches(timed, residence);
        add_step(add_time<-1>, &bench.seconds_, 1);
      }
      for (size_t i = 0; i < timed.calls.size(); ++i) add_call(timed.calls[i], bench.code_[first_kernel + i]);
      if (repeat == bench.repeats_ - 1 || !stays_warm) add_step(add_time<1>, &bench.seconds_, 1);
    }
    sized_.emplace(plan_, bench.setting_.sizes);
    sized_->useful_threads = bench.setting_.useful_threads;
  }

  double run() const {
    Setting& setting = bench_.setting_;
    const NoDenormals mode;
    bench_.seconds_ = 0;
    run_plan(*sized_, functions_, {}, addresses_, setting.scratch, *setting.threads.executor, setting.threads.count);
    return bench_.seconds_ / bench_.repeats_;
  }

 private:
  void prepare_caches(const Contender& contender, Residence residence) {
    const int64_t last_cache = Machine::host().last_cache_bytes;
    const std::set<int> written = written_by(contender);
    if (residence != Residence::kCoreCache) add_pass(rewrite, bench_.sweep_);
    // A buffer that is far larger than the cache evicts itself.
    for (const auto& [id, buffer] : bench_.buffers_) {
      const bool cold = buffer.input && residence == Residence::kMemory;
      if (cold && std::ssize(buffer.bytes) <= 2 * last_cache) add_pass(evict, buffer.bytes);
    }
    // An intermediate was just written, in contiguous parts by all the threads.
    std::set<int> read;
    for (const Contender::Call& call : contender.calls) {
      for (const Schedule::Operand& operand : call.info->operands) {
        const Buffer& buffer = bench_.buffers_.at(operand.buffer);
        if (buffer.input || written.contains(operand.buffer) || !read.insert(operand.buffer).second) continue;
        if (std::ssize(buffer.bytes) <= last_cache) add_pass(rewrite, buffer.bytes);
      }
    }
  }

  Location location_of(void* address) {
    addresses_.push_back(address);
    return {Space::kOutput, static_cast<int>(addresses_.size()) - 1};
  }

  void add(Step step, KernelFunction function) {
    step.kernel = static_cast<int>(functions_.size());
    functions_.push_back(function);
    plan_.steps.push_back(std::move(step));
  }

  void add_step(KernelFunction function, void* address, int64_t tasks) {
    constexpr int64_t kCyclesPerTask = 16;
    add({.buffers = {location_of(address)}, .tasks = tasks, .work = tasks * kCyclesPerTask}, function);
  }

  void add_pass(KernelFunction function, std::span<std::byte> bytes) {
    add_step(function, bytes.data(), ceil_quotient(std::ssize(bytes), kLineBytes));
  }

  void add_call(const Contender::Call& call, KernelFunction function) {
    Step step = call.step;
    std::vector<void*> own;
    for (const Schedule::Operand& operand : call.info->operands) {
      const Buffer& buffer = bench_.buffers_.at(operand.buffer);
      own.push_back(buffer.own ? buffer.bytes.data() : nullptr);
    }
    body_of(*call.kernel).set_up_timing(own, bench_.setting_.sizes);
    for (size_t slot = 0; slot < step.buffers.size(); ++slot) {
      Location location =
          location_of(own[slot] ? own[slot] : bench_.buffers_.at(call.info->operands[slot].buffer).bytes.data());
      location.offset = step.buffers[slot].offset;
      step.buffers[slot] = location;
    }
    add(std::move(step), function);
  }

  Bench& bench_;
  Plan plan_;
  std::optional<SizedPlan> sized_;
  std::vector<KernelFunction> functions_;
  std::vector<void*> addresses_;
};

Bench::Bench(Setting& setting, std::vector<Contender> contenders, double seconds_left)
    : setting_(setting), contenders_(std::move(contenders)), code_(images_of(contenders_)) {
  for (const Contender& contender : contenders_) {
    for (const Contender::Call& call : contender.calls)
      require(call.info->fits_hints, "its sizes come from data, and no typical values are known");
    const Schedule* other = contender.other_schedule;
    residences_.push_back(other ? residence_of(*other, setting.sizes, setting.threads.count) : setting.residence);
  }
  place_buffers(seconds_left);
  run_reference();
}

bool Bench::stays_warm() const {
  return std::ranges::count(residences_, Residence::kCoreCache) == std::ssize(residences_);
}

void Bench::place_buffers(double seconds_left) {
  std::map<int, int64_t> own_bytes;
  for (const Contender& contender : contenders_) {
    for (const Contender::Call& call : contender.calls) {
      for (size_t slot = 0; slot < call.step.buffers.size(); ++slot) {
        const Location& location = call.step.buffers[slot];
        const Schedule::Operand& operand = call.info->operands[slot];
        const int64_t bytes = operand.type.bytes().evaluate(setting_.sizes);
        Buffer& buffer = buffers_[operand.buffer] = {{}, operand.type.dtype, location.space == Space::kInput};
        buffer.own = !buffer.input || setting_.inputs.empty() || !setting_.inputs[location.index];
        if (buffer.own) {
          own_bytes[operand.buffer] = bytes;
        } else {
          buffer.bytes = std::span(static_cast<std::byte*>(const_cast<void*>(setting_.inputs[location.index])), bytes);
        }
      }
    }
  }

  const std::set<int> compared = contenders_.size() > 1 ? written_by(contenders_[0]) : std::set<int>();
  const int64_t sweep_bytes = stays_warm() ? 0 : Machine::host().core_cache_bytes * setting_.useful_threads;
  int64_t total = sweep_bytes;
  for (const auto& [id, bytes] : own_bytes) {
    total = checked_add(total, checked_mul(aligned_bytes(bytes), compared.contains(id) ? 2 : 1));
  }
  require(total <= setting_.most_bytes, "it would take {} MB to time", total >> 20);
  require<tune::TooLargeToTime>(static_cast<double>(total) / kSetUpBytesPerSecond <= seconds_left,
                                "its buffers are too large for the time that is left");

  std::byte* next = memory_.emplace(setting_.buffers, total).data();
  const auto take = [&](int64_t bytes) { return std::span(std::exchange(next, next + aligned_bytes(bytes)), bytes); };
  sweep_ = take(sweep_bytes);
  for (const auto& [id, bytes] : own_bytes) buffers_[id].bytes = take(bytes);
  for (const int id : compared) buffers_[id].expected = take(own_bytes[id]).data();
}

void Bench::fill_buffers(const std::function<bool(int)>& wanted) {
  for (const auto& [id, buffer] : buffers_) {
    if (buffer.own && wanted(id)) fill(buffer.bytes, buffer.dtype, integers_, id);
  }
}

void Bench::run_reference() {
  const std::vector<IntegerRange> ranges = integers_to_try(contenders_[0], setting_.sizes);
  std::optional<double> seconds;
  for (size_t attempt = 0; !seconds; ++attempt) {
    integers_ = ranges[attempt];
    fill_buffers([](int) { return true; });
    try {
      seconds = sample(0);
    } catch (const Error& fault) {
      if (attempt + 1 == ranges.size()) fail("no values were found that it accepts: {}", fault.what());
    }
  }
  for (const auto& [id, buffer] : buffers_) {
    if (buffer.expected) std::ranges::copy(buffer.bytes, buffer.expected);
  }

  if (*seconds > 4 * kShortestSample) return;
  const double most_repeats = stays_warm() ? 256 : 4;
  repeats_ = static_cast<int>(std::min(kShortestSample / std::max(sample(0), 1e-9) + 1, most_repeats));
  trials_.clear();
}

bool Bench::matches(int contender) {
  const std::set<int> written = written_by(contenders_[contender]);
  fill_buffers([&](int id) { return written.contains(id); });
  sample(contender);
  return std::ranges::all_of(written, [&](int id) {
    const Buffer& buffer = buffers_.at(id);
    return !buffer.expected || tune::same_bits(buffer.bytes, {buffer.expected, buffer.bytes.size()}, buffer.dtype);
  });
}

double Bench::sample(int contender) {
  trials_.resize(contenders_.size());
  if (!trials_[contender]) trials_[contender] = std::make_unique<const Trial>(*this, contender);
  return trials_[contender]->run();
}

class Timer final : public tune::Timer {
 public:
  Timer(const Schedule& schedule, std::span<const int64_t> sizes, std::span<const void* const> inputs, Threads threads)
      : setting_{sizes,
                 inputs,
                 threads,
                 useful_threads(schedule, sizes, threads.count),
                 residence_of(schedule, sizes, threads.count),
                 std::max(int64_t{1} << 30, inputs.empty() ? 3 * bytes_touched(schedule, sizes) : 0)} {}

  std::unique_ptr<tune::Bench> set_up(std::vector<Contender> contenders, double seconds_left) override {
    return std::make_unique<Bench>(setting_, std::move(contenders), seconds_left);
  }

  void adopt(const Schedule& schedule) override {
    setting_.residence = residence_of(schedule, setting_.sizes, setting_.threads.count);
  }

 private:
  Setting setting_;
};

}  // namespace

Residence residence_of(const Schedule& schedule, std::span<const int64_t> sizes, int threads) {
  const Machine& machine = Machine::host();
  const int64_t bytes = bytes_touched(schedule, sizes);
  if (bytes <= machine.core_cache_bytes * useful_threads(schedule, sizes, threads)) return Residence::kCoreCache;
  return bytes <= machine.last_cache_bytes / 2 ? Residence::kLastCache : Residence::kMemory;
}

std::unique_ptr<tune::Timer> make_timer(const Schedule& schedule, std::span<const int64_t> sizes,
                                        std::span<const void* const> inputs, Threads threads) {
  return std::make_unique<Timer>(schedule, sizes, inputs, threads);
}

}  // namespace fusee::cpu
