// What the kernel families know of the CPU and of the sizes, when they estimate costs and choose configs.
#pragma once

#include <vector>

#include "plan/target.h"
#include "schedule/formula.h"

namespace fusee::cpu {

// The cache sizes that each core of every target CPU has. The second level's figure leaves room for other data.
inline constexpr int64_t kFirstCacheBytes = int64_t{32} * 1024;
inline constexpr int64_t kSecondCacheBytes = int64_t{320} * 1024;
/// What one kernel can leave in each thread's cache for the next.
inline constexpr int64_t kStaysInCacheBytes = int64_t{256} * 1024;

/// The cost model knows the ISA, but not the CPU's model. Nothing that depends on the cost model may change a result.
struct CostModel {
  Target target;
  int threads = 1;
  std::vector<int64_t> hints;

  CostModel for_one_thread() const { return {target, 1, hints}; }
  /// The size at the hints, or 1 if that is more.
  int64_t hinted(const Dim& size) const;
  /// The rows to size blocks and tiles for. A small hint must not make them too small for the calls that follow.
  int64_t planned(const Dim& rows) const;
  /// False for symbolic rows whose hint is a tile or two. No config that wins there is likely to suit later calls.
  bool is_typical(const Dim& rows) const;
  /// The cycles that `count` multiply-adds take.
  Dim multiply_adds(const Dim& count, DType dtype) const;

  /// The sizes of a block when `extent` is cut into somewhat fewer, and somewhat more, even parts of whole `unit`s.
  /// A block of a symbolic extent only grows, for the same reason as in planned().
  std::vector<int64_t> nearby_blocks(int64_t block, const Dim& extent, int64_t unit) const;
};

/// The size of the parts when `count` is cut as evenly as whole `unit`s allow into parts of at most `limit`.
int64_t even_part(int64_t count, int64_t limit, int64_t unit = 1);

/// The lanes that fill one register with the formula's widest value, counting 64-bit indices as 32.
int natural_lanes(const Formula& formula, const Target& target);

}  // namespace fusee::cpu
