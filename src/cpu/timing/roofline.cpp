#include "cpu/timing/roofline.h"

#include <atomic>
#include <cstring>
#include <map>
#include <mutex>

#include "cpu/families/matmul.h"
#include "cpu/families/quantized_matmul.h"
#include "cpu/timing/machine.h"
#include "cpu/timing/peak_loops.h"
#include "runtime/pages.h"
#include "runtime/spin.h"
#include "support/fork.h"
#include "support/stopwatch.h"

namespace fusee::cpu {
namespace {

/// The highest rate at which the threads together call `work`, which returns how much it did. Noise only lowers it.
double best_rate(Threads threads, int attempts, const std::function<double(int thread)>& work) {
  double best = 0;
  std::atomic<int> arrived = 0;
  threads.executor->parallel(threads.count, [&](int thread, int granted) {
    int barriers = 0;
    const auto wait_for_all = [&] {
      ++arrived;
      ++barriers;
      spin_until([&] { return arrived >= barriers * granted; });
    };
    for (int attempt = 0; attempt < attempts; ++attempt) {
      const Stopwatch stopwatch;
      wait_for_all();
      const double amount = work(thread);
      wait_for_all();
      if (thread == 0) best = std::max(best, amount * granted / stopwatch.seconds());
    }
  });
  return best;
}

double reading_rate(Isa isa, Threads threads, int64_t total_bytes, int attempts) {
  constexpr int64_t kLeastRead = 16 << 20;
  const int64_t each = std::max<int64_t>(total_bytes / threads.count / kReadUnit, 1) * kReadUnit;
  const Pages pages(each * threads.count);
  std::memset(pages.data(), 1, pages.size());
  const int64_t passes = kLeastRead / each + 1;
  return best_rate(threads, attempts, [&](int thread) {
    for (int64_t pass = 0; pass < passes; ++pass) read_at_peak(isa, pages.data() + thread * each, each);
    return static_cast<double>(passes * each);
  });
}

Roofline measure_reading(Isa isa, Threads threads) {
  constexpr int64_t kMostBytes = 512 << 20;
  const Machine& machine = Machine::host();
  Roofline roofline;
  for (const int64_t bytes :
       {kFirstCacheBytes * threads.count, machine.core_cache_bytes * threads.count, machine.last_cache_bytes}) {
    roofline.caches.push_back({static_cast<double>(bytes), reading_rate(isa, threads, bytes / 3, 20)});
  }
  roofline.memory_bytes_per_second = reading_rate(isa, threads, std::min(6 * machine.last_cache_bytes, kMostBytes), 10);
  return roofline;
}

}  // namespace

Roofline Roofline::measure(Isa isa, Threads threads) {
  isa = Target::of(isa).base;
  const ForkDelay delay;
  static std::mutex mutex;
  static std::map<std::pair<Isa, int>, Roofline> known;
  const std::lock_guard lock(mutex);
  const std::pair key(isa, threads.count);
  if (!known.contains(key)) known[key] = measure_reading(isa, threads);
  constexpr int64_t kRounds = 50'000;
  Roofline& best = known[key];
  best.flops = std::max(best.flops, best_rate(threads, 100, [&](int) { return compute_at_peak(isa, kRounds); }));
  return best;
}

double Roofline::least_seconds(const Kernel& kernel, const Traffic& traffic, const Target& target,
                               Residence residence) const {
  const double cold_inputs = residence == Residence::kMemory ? traffic.input_bytes : 0;
  const double cold = memory_rate_includes_writes ? traffic.bytes() : cold_inputs;
  const double warm = traffic.bytes() - cold;
  double rate = memory_bytes_per_second;
  for (const Level& level : caches) {
    if (warm <= level.bytes) rate = std::max(rate, level.bytes_per_second);
  }
  return std::max(
      {traffic.flops / (flops * instruction_width(kernel, target)), cold / memory_bytes_per_second, warm / rate});
}

double instruction_width(const Kernel& kernel, const Target& target) {
  if (const auto* product = as_family<MatMulKernel>(kernel); product && is_narrow(product->encoding)) {
    return product->step_elements() / (has_dot_instruction(product->encoding, target) ? 1.0 : 2.0);
  }
  if (const auto* product = as_family<QuantizedMatMulKernel>(kernel); product && product->sums_integers())
    return step_elements(Encoding::kBytes);
  return std::ranges::count(kernel.buffers, DType::kF64, &Kernel::Buffer::dtype) > 0 ? 0.5 : 1;
}

}  // namespace fusee::cpu
