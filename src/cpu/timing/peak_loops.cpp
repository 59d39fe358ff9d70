// Assembly, so that the loops are the same with every compiler and at every level of optimisation.
#include "cpu/timing/peak_loops.h"

#include "cpu/layout.h"
#include "plan/target.h"

// `instruction` once for each of `values`, which it names as \i.
#define FOR_EACH(values, instruction) ".irp i," values "\n" instruction "\n.endr\n"

namespace fusee::cpu {

#if defined(__x86_64__)

#define CHAINS "0,1,2,3,4,5,6,7,8,9,10,11"
#define REPEAT(start, round, end)                                                                                  \
  asm volatile(start "\n1:\n" round "dec %0\njnz 1b\n" end                                                         \
               : "+r"(rounds)                                                                                      \
               :                                                                                                   \
               : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", \
                 "xmm12", "xmm13", "xmm14", "xmm15", "cc")

double compute_at_peak(Isa isa, int64_t rounds) {
  const Target target = Target::of(isa);
  const double flops = static_cast<double>(rounds) * 12 * (target.has_fma ? 2 : 1) * target.vector_bytes / 4;
  if (isa == Isa::kAvx512) {
    REPEAT("vzeroall", FOR_EACH(CHAINS, "vfmadd231ps %%zmm12, %%zmm13, %%zmm\\i"), "vzeroupper");
  } else if (isa == Isa::kAvx2) {
    REPEAT("vzeroall", FOR_EACH(CHAINS, "vfmadd231ps %%ymm12, %%ymm13, %%ymm\\i"), "vzeroupper");
  } else {
    REPEAT(FOR_EACH(CHAINS ",12", "xorps %%xmm\\i, %%xmm\\i"),
           FOR_EACH("0,1,2,3,4,5", "mulps %%xmm12, %%xmm\\i") FOR_EACH("6,7,8,9,10,11", "addps %%xmm12, %%xmm\\i"), "");
  }
  return flops;
}

// One line from each of four streams, which keeps more requests in flight than one stream does.
#define READ(offsets, load, target)                                                                    \
  for (const std::byte* line = start; line != start + stream; line += kLineBytes) {                    \
    asm volatile(FOR_EACH(offsets, load " \\i(%0), " target "\n" load " \\i(%0,%1), " target "\n" load \
                                        " \\i(%0,%1,2), " target "\n" load " \\i(%0,%2), " target)     \
                 :                                                                                     \
                 : "r"(line), "r"(stream), "r"(3 * stream)                                             \
                 : "xmm0", "memory");                                                                  \
  }

void read_at_peak(Isa isa, const std::byte* start, int64_t bytes) {
  const int64_t stream = bytes / 4;
  if (isa == Isa::kAvx512) {
    READ("0", "vmovaps", "%%zmm0")
  } else if (isa == Isa::kAvx2) {
    READ("0,32", "vmovaps", "%%ymm0")
  } else {
    READ("0,16,32,48", "movaps", "%%xmm0")
  }
  if (isa != Isa::kBaseline) asm volatile("vzeroupper");
}

#else

#define CHAINS "16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"

double compute_at_peak(Isa /*isa*/, int64_t rounds) {
  const double flops = static_cast<double>(rounds) * 16 * 2 * 4;
  asm volatile(FOR_EACH("0," CHAINS, "movi v\\i\\().4s, #0") "1:\n" FOR_EACH(
                   CHAINS, "fmla v\\i\\().4s, v0.4s, v0.4s") "subs %0, %0, #1\nb.ne 1b"
               : "+r"(rounds)
               :
               : "v0", "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25", "v26", "v27", "v28", "v29",
                 "v30", "v31", "cc");
  return flops;
}

void read_at_peak(Isa /*isa*/, const std::byte* start, int64_t bytes) {
  const int64_t stream = bytes / 4;
  for (const std::byte* line = start; line != start + stream; line += kLineBytes) {
    asm volatile(FOR_EACH("%0,%1,%2,%3", "ldp q0, q1, [\\i]\nldp q2, q3, [\\i, #32]")
                 :
                 : "r"(line), "r"(line + stream), "r"(line + 2 * stream), "r"(line + 3 * stream)
                 : "v0", "v1", "v2", "v3", "memory");
  }
}

#endif

}  // namespace fusee::cpu
