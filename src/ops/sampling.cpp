#include "ops/sampling.h"

#include <utility>

#include "ops/math.h"
#include "ops/views.h"

namespace fusee::ops {
namespace {

using Filter = GridSampling::Filter;
using Padding = GridSampling::Padding;

Value reflected(Value at, Value low, Value span) {
  const Value turned = elementwise(ScalarOp::kRem, abs(at - low), span * 2);
  return select(span > 0, low + minimum(turned, span * 2 - turned), low);
}

std::vector<Tap> grid_taps(Value coordinate, const Dim& size, const GridSampling& sampling) {
  const Value length = size_as(coordinate.builder(), size, coordinate.dtype());
  const Value last = length - 1;
  const auto padded = [&](Value at) {
    if (sampling.padding == Padding::kZeros) return at;
    if (sampling.padding == Padding::kReflection)
      at = reflected(at, constant_like(last, sampling.corners ? 0 : -0.5), sampling.corners ? last : length);
    return select(at > 0, minimum(at, last), 0);
  };
  const auto tap = [&](Value place, Value weight) {
    return Tap{index_within(place, last), weight, (place >= 0) & (place <= last)};
  };
  const Value at = sampling.corners ? (coordinate + 1) * (last / 2) : (coordinate + 1) * (length / 2) - 0.5;
  if (sampling.filter == Filter::kNearest)
    return {tap(elementwise(ScalarOp::kRound, {padded(at)}), constant_like(at, 1))};
  if (sampling.filter == Filter::kLinear) {
    const Value left = floor(padded(at));
    const Value part = padded(at) - left;
    return {tap(left, 1 - part), tap(left + 1, part)};
  }
  constexpr double kA = -0.75;
  const Value left = floor(at);
  const Value part = at - left;
  return {tap(padded(left - 1), far_cubic(part + 1, kA)), tap(padded(left), near_cubic(part, kA)),
          tap(padded(left + 1), near_cubic(1 - part, kA)), tap(padded(left + 2), far_cubic(2 - part, kA))};
}

}  // namespace

Value index_within(Value place, Value last) { return cast(select(place > 0, minimum(place, last), 0), DType::kI64); }

Value combine_corners(Value x, Value batch, const std::vector<std::vector<Tap>>& axes, Value (*combine)(Value, Value)) {
  struct Corner {
    std::vector<Value> indices;
    Value weight;
    Value inside;
  };
  std::vector<Corner> corners{{{batch}, constant(x.builder(), x.dtype(), 1), constant(x.builder(), DType::kBool, 1)}};
  for (const std::vector<Tap>& taps : axes) {
    for (const Corner& corner : std::exchange(corners, {})) {
      for (const Tap& tap : taps) {
        corners.push_back(
            {corner.indices, corner.weight * tap.weight, tap.inside ? corner.inside & tap.inside : corner.inside});
        corners.back().indices.push_back(tap.index);
      }
    }
  }
  const auto for_channels = [](Value y) { return unsqueeze(y, y.rank()); };
  Value total;
  for (const Corner& corner : corners) {
    const Value elements = gather(move_axes(x, 1, x.rank() - 1), corner.indices, false);
    const Value term = select(for_channels(corner.inside), elements, 0) * for_channels(corner.weight);
    total = total ? combine(total, term) : term;
  }
  return total;
}

Value grid_sample(Value x, Value grid, const GridSampling& sampling) {
  const int last = x.rank() - 1;
  std::vector<std::vector<Tap>> axes;
  for (int axis = 2; axis <= last; ++axis)
    axes.push_back(grid_taps(squeeze(slice(grid, last, last - axis, 1), {last}), x.size(axis), sampling));
  return move_axes(combine_corners(x, positions(axes[0][0].index, 0), axes, add), last, 1);
}

}  // namespace fusee::ops
