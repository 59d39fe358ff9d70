// The pass order_sums, which gives each reduction a standard form and so fixes the order of its sum.
#include <algorithm>

#include "cpu/passes.h"
#include "passes/middle_reductions.h"

namespace fusee::cpu {
namespace {

/// A reduction longer than this, with few results, is cut into pieces that threads can share.
constexpr int64_t kLongReduction = 32768;
constexpr int64_t kFewResults = 64;
constexpr int64_t kPiece = 4096;
/// A walk down the columns of a matrix this large would leave the cache, so it goes by bands of rows, as many
/// as the CPU can prefetch side by side.
constexpr int64_t kLargeMatrix = 131072;
constexpr int64_t kLowestBand = 7;
constexpr int64_t kTallestBand = 16;

/// Whether x is computed from values that are all much smaller, as the differences between all pairs of points are. The
/// sums of its bands would then take more memory than those.
bool is_spread_out(Value x) {
  constexpr size_t kMostNodes = 64;
  std::vector<Value> found{x};
  for (size_t i = 0; i < found.size() && i < kMostNodes; ++i) {
    const Value y = found[i];
    if (provably_le(y.type().numel() * 2 * kTallestBand, x.type().numel())) continue;
    if (!y.node().is<op::View>() && !y.node().is<op::Elementwise>()) return false;
    for (int k = 0; k < std::ssize(y.node().operands); ++k) {
      if (std::ranges::count(found, y.operand(k).id(), &Value::id) == 0) found.push_back(y.operand(k));
    }
  }
  return found.size() <= kMostNodes;
}

Value reduce_in_levels(ReduceKind kind, Value x, const Dim& outer, Dim length, const Dim& inner) {
  const bool takes_bands = band_height(length, inner) > 0 && !is_spread_out(x);
  while (const int64_t height = takes_bands ? band_height(length, inner) : 0) {
    length = floor_div(length, height);
    x = stored(reduce_middle(kind, x, outer * length, height, inner));
  }
  const Dim results = outer * inner;
  const bool split =
      length.is_constant() ? length.constant() > kLongReduction && provably_le(results, kFewResults) : results == 1;
  return split ? reduce_in_pieces(kind, x, outer, length, inner, kPiece) : reduce_middle(kind, x, outer, length, inner);
}

}  // namespace

int64_t band_height(const Dim& length, const Dim& inner) {
  if (provably_le(inner, 7) || provably_le(length, 4 * kTallestBand) || provably_le(length * inner, kLargeMatrix)) {
    return 0;
  }
  for (int64_t height = kTallestBand; height >= kLowestBand; --height) {
    if (mod(length, height) == 0) return height;
  }
  return 0;
}

Graph order_sums(const Graph& graph) { return with_middle_reductions(graph, reduce_in_levels); }

}  // namespace fusee::cpu
