// The pass order_sums, which gives each reduction a standard form and so fixes the order of its sum.
#include <algorithm>

#include "cpu/passes.h"
#include "passes/rewrite.h"

namespace fusee::cpu {
namespace {

/// An innermost axis this long fills the vectors alone, so it is not merged with its neighbour: the merge could cost
/// a division for each element.
constexpr int64_t kLongAxis = 256;
/// A reduction longer than this, with few results, is cut into pieces that threads can share.
constexpr int64_t kLongReduction = 32768;
constexpr int64_t kFewResults = 64;
constexpr int64_t kPiece = 4096;
/// A walk down the columns of a matrix this large would leave the cache, so it goes by bands of rows, as many
/// as the CPU can prefetch side by side.
constexpr int64_t kLargeMatrix = 131072;
constexpr int64_t kLowestBand = 7;
constexpr int64_t kTallestBand = 16;

Value reduce_middle(ReduceKind kind, Value x, const Dim& outer, const Dim& length, const Dim& inner) {
  return reduce(kind, reshape(x, {outer, length, inner}), {1});
}

Value reduce_in_pieces(ReduceKind kind, Value x, const Dim& outer, const Dim& length, const Dim& inner) {
  const Dim pieces = floor_div(length, kPiece);
  const Dim rest = length - pieces * kPiece;
  x = reshape(x, {outer, length, inner});
  const Value partial = reduce_middle(kind, slice(x, 1, 0, pieces * kPiece), outer * pieces, kPiece, inner);
  const Value head = reduce_middle(kind, partial, outer, pieces, inner);
  if (rest == 0) return head;
  const Value tail = reduce_middle(kind, slice(x, 1, pieces * kPiece, rest), outer, rest, inner);
  return elementwise(combiner(kind, x.dtype()), head, tail);
}

Value ordered(const Site& site) {
  const auto* reduction = site.node.as<op::Reduce>();
  if (!reduction) return {};
  Value x = site.operands[0];
  Shape shape = x.shape();
  const auto reduced = [&](int axis) { return shape[axis] != 1 && std::ranges::binary_search(reduction->axes, axis); };
  const auto extent = [&](int begin, int end) { return numel(std::span(shape).subspan(begin, end - begin)); };

  for (int end = x.rank(); end > 0; --end) {
    if (!reduced(end - 1)) continue;
    const Dim inner = extent(end, static_cast<int>(shape.size()));
    int begin = end - 1;
    if (inner != 1 || !provably_le(kLongAxis, shape[begin])) {
      while (begin > 0 && (reduced(begin - 1) || shape[begin - 1] == 1)) --begin;
    }
    const Dim outer = extent(0, begin);
    Dim length = extent(begin, end);
    while (const int64_t height = band_height(length, inner)) {
      length = floor_div(length, height);
      x = stored(reduce_middle(reduction->kind, x, outer * length, height, inner));
    }
    const Dim results = outer * inner;
    const bool split =
        length.is_constant() ? length.constant() > kLongReduction && provably_le(results, kFewResults) : results == 1;
    x = (split ? reduce_in_pieces : reduce_middle)(reduction->kind, x, outer, length, inner);
    std::fill(shape.begin() + begin, shape.begin() + end, 1);
  }
  // A sum starts from 0.0, so even that of one element turns -0.0 into 0.0.
  if (x.id() == site.operands[0].id() && reduction->kind == ReduceKind::kSum && is_float(x.dtype())) x = x + 0.0;
  return reshape(x, shape);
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

Graph order_sums(const Graph& graph) { return rewrite(graph, ordered); }

}  // namespace fusee::cpu
