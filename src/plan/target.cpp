#include "plan/target.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include "support/error.h"

#define AVX2_FEATURES "+sse4.2,+popcnt,+avx2,+fma,+f16c,+bmi,+bmi2"
#define AVX512_FEATURES AVX2_FEATURES ",+avx512f,+avx512vl,+avx512bw,+avx512dq,+evex512"

namespace fusee {
namespace {

/// Features that are read from CPUID or from the kernel, since not every compiler's built-ins can query them. They use
/// the registers of their base ISA.
struct DotProducts {
  bool avx2_bytes = false;
  bool avx512_bytes = false;
  bool avx512_bf16 = false;
  bool amx = false;
  bool neon_dot = false;
  bool neon_i8mm = false;
  bool neon_bf16 = false;
};

const DotProducts& host_dot_products() {
  static const DotProducts kFound = [] {
    DotProducts found;
#if defined(__x86_64__)
    constexpr unsigned kExtendedFeatures = 7;
    unsigned a = 0;
    unsigned b = 0;
    unsigned c = 0;
    unsigned d = 0;
    const auto has = [](unsigned bits, int bit) { return (bits >> bit & 1) != 0; };
    if (__get_cpuid_count(kExtendedFeatures, 0, &a, &b, &c, &d) == 0) return found;
    found.avx512_bytes = has(c, 11);
    found.amx = has(d, 22);
    if (a == 0 || __get_cpuid_count(kExtendedFeatures, 1, &a, &b, &c, &d) == 0) return found;
    found.avx2_bytes = has(a, 4);
    found.avx512_bf16 = has(a, 5);
#elif defined(__aarch64__)
    found.neon_dot = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
    constexpr unsigned long kI8mm = 1 << 13;  // Older headers lack HWCAP2_I8MM and HWCAP2_BF16.
    constexpr unsigned long kBf16 = 1 << 14;
    found.neon_i8mm = (getauxval(AT_HWCAP2) & kI8mm) != 0;
    found.neon_bf16 = (getauxval(AT_HWCAP2) & kBf16) != 0;
#endif
    return found;
  }();
  return kFound;
}

bool host_runs_base(Isa isa) {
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

}  // namespace

Target Target::of(Isa isa) {
  constexpr std::string_view kX86 = "x86_64-unknown-linux-gnu";
  const auto extending = [isa](Isa base, std::string_view features) {
    Target target = of(base);
    target.isa = isa;
    target.features = features;
    target.has_byte_dot = isa != Isa::kNeonDot;
    target.has_signed_byte_dot = base == Isa::kNeon;
    target.has_bf16_dot = isa == Isa::kAvx512Bf16 || isa == Isa::kNeonI8mm;
    return target;
  };
  switch (isa) {
    case Isa::kAvx512Bf16: return extending(Isa::kAvx512, AVX512_FEATURES ",+avx512vnni,+avx512bf16");
    case Isa::kAvx512Vnni: return extending(Isa::kAvx512, AVX512_FEATURES ",+avx512vnni");
    case Isa::kAvx512: return {isa, isa, kX86, AVX512_FEATURES, 64, 32, true, true};
    case Isa::kAvx2Vnni: return extending(Isa::kAvx2, AVX2_FEATURES ",+avxvnni");
    case Isa::kAvx2: return {isa, isa, kX86, AVX2_FEATURES, 32, 16, true, true};
    case Isa::kNeonI8mm: return extending(Isa::kNeon, "+neon,+fp-armv8,+dotprod,+i8mm,+bf16");
    case Isa::kNeonDot: return extending(Isa::kNeon, "+neon,+fp-armv8,+dotprod");
    case Isa::kNeon: return {isa, isa, "aarch64-unknown-linux-gnu", "+neon,+fp-armv8", 16, 32, true, true};
    case Isa::kSm80: return {isa, isa, "nvptx64-nvidia-cuda", "+ptx80", 16, 255, true, true};
    case Isa::kBaseline: return {isa, isa, kX86, "+sse4.2,+popcnt", 16, 16, false, false};
  }
  internal_error("an ISA has no target");
}

bool host_runs(Isa isa) {
  const Target target = Target::of(isa);
  const DotProducts& host = host_dot_products();
  const bool x86_byte_dot = target.base == Isa::kAvx2 ? host.avx2_bytes : host.avx512_bytes;
  const bool byte_dot = target.base == Isa::kNeon ? host.neon_i8mm : x86_byte_dot;
  return host_runs_base(target.base) && (byte_dot || !target.has_byte_dot) &&
         (host.neon_dot || !target.has_signed_byte_dot) && (host.avx512_bf16 || host.neon_bf16 || !target.has_bf16_dot);
}

bool host_suits(Isa isa) {
  // On Intel's cores with AMX, the vector dot product of bf16 is slower than the two multiply-adds that it replaces.
  return host_runs(isa) && !(Target::of(isa).has_bf16_dot && host_dot_products().amx);
}

Isa best_host_isa() {
  for (const Isa isa : kIsas) {
    if (host_suits(isa)) return isa;
  }
  fail("Fusee needs an x86-64-v2 or AArch64 CPU");
}

}  // namespace fusee
