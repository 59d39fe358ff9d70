#include "plan/target.h"

#include "support/error.h"

namespace fusee {

Target Target::of(Isa isa) {
  constexpr std::string_view kX86 = "x86_64-unknown-linux-gnu";
  switch (isa) {
    case Isa::kAvx512:
      return {isa, kX86, "+sse4.2,+popcnt,+avx2,+fma,+f16c,+bmi,+bmi2,+avx512f,+avx512vl,+avx512bw,+avx512dq,+evex512",
              64,  32,   true,
              true};
    case Isa::kAvx2: return {isa, kX86, "+sse4.2,+popcnt,+avx2,+fma,+f16c,+bmi,+bmi2", 32, 16, true, true};
    case Isa::kNeon: return {isa, "aarch64-unknown-linux-gnu", "+neon,+fp-armv8", 16, 32, true, true};
    case Isa::kBaseline: return {isa, kX86, "+sse4.2,+popcnt", 16, 16, false, false};
  }
  internal_error("an ISA has no target");
}

bool host_runs(Isa isa) {
#if defined(__x86_64__)
  // These built-ins also ask whether the operating system saves the registers.
  const bool baseline = __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("popcnt");
  // Every CPU with these has F16C too, which not every compiler can ask about.
  const bool avx2 = baseline && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  return (isa == Isa::kBaseline && baseline) || (isa == Isa::kAvx2 && avx2) || (isa == Isa::kAvx512 && avx512);
#elif defined(__aarch64__)
  return isa == Isa::kNeon;
#else
  return false;
#endif
}

Isa best_host_isa() {
  for (const Isa isa : {Isa::kAvx512, Isa::kAvx2, Isa::kNeon, Isa::kBaseline}) {
    if (host_runs(isa)) return isa;
  }
  fail("Fusee needs an x86-64-v2 or AArch64 CPU");
}

}  // namespace fusee
