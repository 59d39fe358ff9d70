// Shapes, constants, and the ops that only move elements.
#include <algorithm>
#include <cmath>

#include "import/onnx/table.h"
#include "ops/selection.h"

namespace fusee::onnx {
namespace {

using namespace ops;

Results constant_node(const Call& c) {
  if (const Attribute* given = c.attribute("value"); given && given->tensor)
    return {c.translation().weight(*given->tensor)};
  if (c.attribute("value_float")) return c.number(DType::kF32, c.real("value_float"));
  if (c.attribute("value_int")) return c.number(DType::kI64, c.integer("value_int"));
  if (const Attribute* list = c.attribute("value_floats"))
    return c.table(DType::kF32, {std::ssize(list->reals)}, [&](int64_t i) { return list->reals[i]; });
  if (const Attribute* list = c.attribute("value_ints"))
    return c.table(DType::kI64, {std::ssize(list->integers)}, [&](int64_t i) { return list->integers[i]; });
  fail<Unsupported>("Fusee has no strings or sparse tensors");
}

Shape shape_from(const Call& c, size_t i) {
  Shape shape = c.dims(i);
  require(shape.size() <= kMaxRank, "the rank is above {}", kMaxRank);
  for (const Dim& size : shape) c.require_at_most(0, size, "a size is negative");
  return shape;
}

Value constant_of_shape(const Call& c) {
  const Attribute* given = c.attribute("value");
  return broadcast_to(given && given->tensor
                          ? scalar(cast(c.translation().weight(*given->tensor).value, dtype_of(given->tensor->type)))
                          : c.number(DType::kF32, 0),
                      shape_from(c, 0));
}

Value shape_of(const Call& c) {
  const int rank = c[0].rank();
  const auto bound = [&](int64_t axis) {
    return static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank));
  };
  std::vector<Value> sizes;
  for (const int axis : axis_range(bound(c.integer("start", 0)), bound(c.integer("end", rank))))
    sizes.push_back(c.size(c[0].size(axis)));
  return sizes.empty() ? iota(c.builder(), 0) : stack(sizes, 0);
}

/// The shape of a Reshape, with -1 for the open size. An element that comes from data may be 0 or -1 too, so those are
/// settled when the graph runs.
Shape requested_shape(const Call& c) {
  const Value x = c[0];
  std::vector<Value> sizes = c.scalars(1);
  require(sizes.size() <= kMaxRank, "the rank is above {}", kMaxRank);
  std::vector<Value*> unsettled;
  Value product = c.size(1);
  for (Value& size : sizes) {
    const auto axis = static_cast<int>(&size - sizes.data());
    const std::optional<Dim> known = c.known(size);
    const bool is_settled = known && (!c.is_unknown(*known) || std::ranges::count(x.shape(), *known) > 0 ||
                                      c.translation().assumptions().decide_at_most(0, *known) == true);
    if (!is_settled) unsettled.push_back(&size);
    if (is_settled && c.is_unknown(*known) && axis < x.rank() && *known != x.size(axis) && !c.flag("allowzero"))
      assert_size(c.builder(), *known - 1, "a size of 0 that is computed would copy another", x.size(axis));
    if ((!is_settled || known == Dim(0)) && axis < x.rank() && !c.flag("allowzero"))
      size = select(equal(size, 0), c.size(x.size(axis)), size);
    product = product * abs(size);
  }
  for (Value* size : unsettled) *size = select(equal(*size, -1), c.size(x.type().numel()) / maximum(product, 1), *size);
  return c.draft().sizes(sizes);
}

Value reshape_to(const Call& c) {
  const Value x = c[0];
  Shape shape = c.draft().known_dims(c[1]).value_or(Shape());
  if (std::ssize(shape) != c[1].type().numel() ||
      std::ranges::any_of(shape, [&](const Dim& size) { return c.is_unknown(size); }))
    shape = requested_shape(c);
  require(shape.size() <= kMaxRank, "the rank is above {}", kMaxRank);
  std::optional<size_t> open;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Dim& size = shape[axis];
    if (axis < x.rank() && size == x.shape()[axis]) continue;
    if (c.is_unknown(size) || c.at_most(1, size)) continue;
    if (fix(size) == 0 && !c.flag("allowzero")) size = x.shape().at(axis);
    if (size != -1) continue;
    require(!std::exchange(open, axis), "more than one size is -1");
    size = 1;
  }
  const Dim count = x.type().numel();
  if (open) {
    const std::optional<Dim> exact = numel(shape) == 0 ? std::nullopt : exact_div(count, numel(shape));
    if (!exact) c.require_at_most(1, numel(shape), "a size of -1 stands beside one of 0");
    shape[*open] = exact ? *exact : floor_div(count, numel(shape));
  }
  if (numel(shape) != count) {
    const std::vector<std::string> names = names_of(c.builder().symbols());
    c.require_same(numel(shape), count,
                   fmt::format("cannot reshape {} to {}", to_string(x.shape(), names), to_string(shape, names)));
  }
  return reshape(x, shape);
}

Value flatten_at(const Call& c) {
  const std::span shape(c[0].shape());
  const int64_t given = c.integer("axis", 1);
  const int axis = given == c[0].rank() ? c[0].rank() : axis_of(given, c[0].rank());
  return reshape(c[0], {numel(shape.first(axis)), numel(shape.subspan(axis))});
}

Value squeeze_axes(const Call& c) {
  Value x = c[0];
  const std::optional<std::vector<Dim>> given = c.listed("axes", 1);
  Axes axes = given ? axes_of(*given, x.rank()) : axis_range(0, x.rank());
  if (!given) std::erase_if(axes, [&](int axis) { return !c.same(x.size(axis), 1); });
  for (const int axis : axes) x = c.with_size(x, axis, 1);
  return squeeze(x, axes);
}

Value unsqueeze_axes(const Call& c) {
  Value x = c[0];
  const std::vector<Dim> given = c.dims_from("axes", 1).value_or(std::vector<Dim>());
  Axes axes = axes_of(given, x.rank() + static_cast<int>(given.size()));
  std::ranges::sort(axes);
  for (const int axis : axes) x = unsqueeze(x, axis);
  return x;
}

Value transpose_axes(const Call& c) {
  Axes order = axis_range(0, c[0].rank());
  std::ranges::reverse(order);
  if (const auto given = c.listed("perm", 1)) order = axes_of(*given, c[0].rank());
  return permute(c[0], order);
}

Value expand(const Call& c) {
  std::array values{c[0], broadcast_to(c.number(DType::kBool, 0), shape_from(c, 1))};
  c.align(values);
  return broadcast_to(values[0], broadcast_shapes(values[0].shape(), values[1].shape()));
}

Value join(const Call& c, std::vector<Value> pieces, int64_t given) {
  const Value first = pieces.at(0);
  const int axis = axis_of(given, first.rank());
  for (Value& piece : pieces) {
    require(piece.rank() == first.rank(), "the ranks {} and {} differ", first.rank(), piece.rank());
    for (const int other : axis_range(0, first.rank()))
      piece = other == axis ? piece : c.with_size(piece, other, first.size(other));
  }
  return concat(pieces, axis);
}

std::vector<Value> cut(const Call& c, Value x, int axis, const std::vector<Dim>& lengths) {
  std::vector<Value> parts;
  Dim start = 0;
  for (const Dim& length : lengths) {
    c.require_at_most(0, length, "the parts do not fit the axis");
    c.require_at_most(start + length, x.size(axis), "the parts do not fit the axis");
    c.translation().count_step();
    parts.push_back(slice(x, axis, std::exchange(start, start + length), length));
  }
  c.require_same(start, x.size(axis), "the parts do not add up to the axis");
  return parts;
}

Results split(Call& c) {
  const int axis = axis_of(c.integer("axis", 0), c[0].rank());
  const auto count = static_cast<int64_t>(c.outputs());
  require(count > 0, "it has no output");
  const Dim length = ceil_div(c[0].size(axis), count);
  std::vector<Dim> even(count, length);
  even.back() = c[0].size(axis) - (count - 1) * length;
  const std::vector<Dim> given = c.draft().sizes(c.scalars(1, "split"));
  return cut(c, c[0], axis, given.empty() ? even : given);
}

Results split_to_sequence(Call& c) {
  const int axis = axis_of(c.integer("axis", 0), c[0].rank());
  std::vector<Dim> lengths = c.has(1) ? c.dims(1) : std::vector<Dim>{1};
  if (!c.has(1) || c[1].rank() == 0) {
    const int64_t each = fix(lengths.at(0));
    require(each > 0, "the length of a part is not positive");
    lengths.clear();
    for (int64_t left = fix(c[0].size(axis)); left > 0; left -= each) {
      c.translation().count_step();
      lengths.emplace_back(std::min(left, each));
    }
  }
  std::vector<Value> parts = cut(c, c[0], axis, lengths);
  if (!c.has(1) && !c.flag("keepdims", true))
    std::ranges::transform(parts, parts.begin(), [&](Value x) { return squeeze(x, {axis}); });
  return {Item(parts)};
}

/// A slice's start or end, within [low, high]. Empty if its sign is known only when the graph runs.
std::optional<Dim> clamped(const Call& c, Value given, const Dim& size, const Dim& low, const Dim& high) {
  // Exporters write the largest integers for "all". No axis is that long, and a guard on them would overflow.
  constexpr int64_t kFar = int64_t{1} << 56;
  const std::optional<Dim> index = c.known(given);
  if (!index) return std::nullopt;
  if (index->is_constant() && (index->constant() >= kFar || index->constant() <= -kFar))
    return index->constant() > 0 ? high : low;
  const std::optional<bool> from_start = c.translation().assumptions().decide_at_most(0, *index);
  if (!from_start) return std::nullopt;
  return c.smaller(*from_start ? *index : c.larger(*index + size, low), high);
}

/// The first index and the length of a slice.
std::pair<Dim, Dim> slice_range(const Call& c, const Dim& size, Value start, Value end, int64_t step) {
  const Dim high = step > 0 ? size : size - 1;
  const Dim low = step > 0 ? 0 : -1;
  const std::optional<Dim> first = clamped(c, start, size, 0, high);
  // Opset 10 gives the largest integer for "to the end", whichever way the slice runs.
  const bool to_front =
      step < 0 && c.opset() == 10 && (c.known(end) == Dim(INT32_MAX) || c.known(end) == Dim(INT64_MAX));
  const std::optional<Dim> last = to_front ? low : clamped(c, end, size, low, high);
  if (first && last) {
    const Dim span = c.larger(step > 0 ? *last - *first : *first - *last, 0);
    return {*first, ceil_div(step > 0 ? span : c.smaller(span, size), std::abs(step))};
  }
  const auto when_run = [&](const std::optional<Dim>& known, Value index, const Dim& least) {
    if (known) return c.size(*known);
    return minimum(maximum(select(index < 0, index + c.size(size), index), c.size(least)), c.size(high));
  };
  const Value from = when_run(first, start, 0);
  const Value to = when_run(last, end, low);
  const Value count = (maximum(step > 0 ? to - from : from - to, 0) + (std::abs(step) - 1)) / std::abs(step);
  const Shape found = c.draft().sizes(std::array{first ? from : maximum(from, 0), count});
  return {found[0], found[1]};
}

Value slice_axes(const Call& c) {
  Value x = c[0];
  const std::vector<Value> starts = c.scalars(1, "starts");
  const std::vector<Value> ends = c.scalars(2, "ends");
  const std::optional<std::vector<Dim>> named = c.listed("axes", 3);
  const Axes axes = named ? axes_of(*named, x.rank()) : axis_range(0, static_cast<int>(starts.size()));
  require(starts.size() == axes.size() && ends.size() == axes.size(), "its starts, ends and axes differ in number");
  for (size_t i = 0; i < axes.size(); ++i) {
    constexpr int64_t kLongestStep = int64_t{1} << 40;
    const int64_t step = c.has(4) ? std::clamp(c.integers(4).at(i), -kLongestStep, kLongestStep) : 1;
    require(step != 0, "a step is 0");
    const auto [start, count] = slice_range(c, x.shape().at(axes[i]), starts[i], ends[i], step);
    x = slice(x, axes[i], count == 0 ? 0 : start, count, count == 1 ? 1 : step);
  }
  return x;
}

/// The amounts of a Pad, each as two sizes: what it adds, and what it crops.
std::vector<Dim> pad_amounts(const Call& c) {
  std::vector<Value> parts;
  for (const Value& amount : c.scalars(1, "pads")) {
    const std::optional<Dim> known = c.known(amount);
    parts.push_back(known ? c.size(c.larger(*known, 0)) : maximum(amount, 0));
    parts.push_back(known ? c.size(c.larger(*known, 0) - *known) : maximum(-amount, 0));
  }
  return c.draft().sizes(parts);
}

Value pad_axes(const Call& c) {
  Value x = c[0];
  const std::string_view mode = c.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const std::vector<Dim> amounts = pad_amounts(c);
  const Axes axes = c.has(3) ? axes_of(c.dims_from("axes", 3).value(), x.rank()) : axis_range(0, x.rank());
  require(amounts.size() == 4 * axes.size(), "it has {} amounts for {} axes", amounts.size() / 2, axes.size());
  std::vector<Dim> before(x.rank());
  std::vector<Dim> after(x.rank());
  std::vector<std::tuple<int, Dim, Dim>> crops;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = axes[i];
    before[axis] = amounts[2 * i];
    after[axis] = amounts[2 * (i + axes.size())];
    // The mode constant pads and then crops; the other modes crop first.
    const Dim& front = amounts[2 * i + 1];
    const Dim& back = amounts[2 * (i + axes.size()) + 1];
    if (mode == "constant") {
      crops.emplace_back(axis, front, back);
      continue;
    }
    x = slice(x, axis, front, x.size(axis) - front - back);
    if (before[axis] == 0 && after[axis] == 0) continue;
    const Value positions = iota(c.builder(), before[axis] + x.size(axis) + after[axis], -before[axis]);
    const Value period = c.size(max(2 * x.size(axis) - 2, 1));
    if (mode == "edge") x = pad_edge(x, axis, before[axis], after[axis]);
    if (mode == "wrap") x = take(x, axis, remainder(positions, c.size(x.size(axis))));
    if (mode == "reflect") x = take(x, axis, minimum(remainder(positions, period), remainder(-positions, period)));
  }
  if (mode != "constant") return x;
  x = pad(x, before, after, c.has(2) ? scalar(c[2]) : c.number(x.dtype(), c.real("value", 0)));
  for (const auto& [axis, front, back] : crops) x = slice(x, axis, front, x.size(axis) - front - back);
  return x;
}

Value center_crop_pad(const Call& c) {
  const Value x = c[0];
  const std::optional<std::vector<Dim>> named = c.dims_from("axes", 2);
  const Axes axes = named ? axes_of(*named, x.rank()) : axis_range(0, x.rank());
  std::vector<Dim> before(x.rank());
  std::vector<Dim> after(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim more = shape_from(c, 1).at(i) - x.size(axes[i]);
    before[axes[i]] = floor_div(c.larger(more, 0), 2) - floor_div(c.larger(-more, 0), 2);
    after[axes[i]] = more - before[axes[i]];
  }
  return pad_constant(x, before, after, c.number(x.dtype(), 0));
}

Value move_depth(const Call& c) {
  const Value x = c.ranked(0, 4, 4);
  const int64_t block = c.list("blocksize", 1, 0)[0];
  require(block > 0, "the blocksize is not positive");
  const bool depth_last = c.choice("mode", {"DCR", "CRD"}) == "DCR";
  const Axes to_space = depth_last ? Axes{0, 3, 4, 1, 5, 2} : Axes{0, 1, 4, 2, 5, 3};
  const auto part = [&](int axis, int64_t divisor) {
    c.require_same(mod(x.size(axis), divisor), 0, fmt::format("{} does not divide axis {}", divisor, axis));
    return floor_div(x.size(axis), divisor);
  };
  if (c.op() == "SpaceToDepth") {
    const Value blocks = reshape(x, {x.size(0), x.size(1), part(2, block), block, part(3, block), block});
    return reshape(permute(blocks, inverse(to_space)),
                   {x.size(0), x.size(1) * block * block, part(2, block), part(3, block)});
  }
  const Dim depth = part(1, block * block);
  const Value blocks =
      reshape(x, {x.size(0), depth_last ? block : depth, block, depth_last ? depth : block, x.size(2), x.size(3)});
  return reshape(permute(blocks, to_space), {x.size(0), depth, x.size(2) * block, x.size(3) * block});
}

Value range(const Call& c) {
  const DType dtype = c[0].dtype();
  const auto number = [&](size_t i) { return cast(scalar(c[i]), is_float(dtype) ? DType::kF64 : DType::kI64); };
  const std::optional<Dim> start = c.known(cast(number(0), DType::kI64));
  const std::optional<Dim> end = c.known(cast(number(1), DType::kI64));
  const std::optional<Dim> step = c.known(cast(number(2), DType::kI64));
  const auto is_whole = [&](size_t i) { return c.translation().constants().symbolic_dims(number(i)).has_value(); };
  Dim count;
  if (start && end && step && step->is_constant() &&
      (!is_float(dtype) || (is_whole(0) && is_whole(1) && is_whole(2)))) {
    require(*step != 0, "the step is 0");
    const int sign = step->constant() > 0 ? 1 : -1;
    count = ceil_div(c.larger((*end - *start) * sign, 0), *step * sign);
    if (!is_float(dtype)) return cast(iota(c.builder(), count, *start, *step), dtype);
  } else {
    // A count that is too large, or NaN, must stay so as an integer.
    const Value steps =
        is_float(dtype) ? -floor((number(0) - number(1)) / number(2)) : -floor_divide(number(0) - number(1), number(2));
    const Value bounded = is_float(dtype) ? select(steps < 0x1p62, steps, 0x1p62) : steps;
    count = c.draft().sizes(cast(maximum(bounded, 0), DType::kI64))[0];
  }
  require(!count.is_constant() || count.constant() < int64_t{1} << 48, "the range is too long, or has no length");
  return cast(iota(c.builder(), count), dtype) * scalar(c[2]) + scalar(c[0]);
}

Value eye_like(const Call& c) {
  const Value x = c.ranked(0, 2, 2);
  return cast(equal(positions(x, 1) - positions(x, 0), c.integer("k", 0)),
              c.attribute("dtype") ? dtype_of(c.integer("dtype")) : x.dtype());
}

Value triangle(const Call& c) {
  const Value x = c.ranked(0, 2, kMaxRank);
  const Value above = positions(x, x.rank() - 1) - positions(x, x.rank() - 2);
  const Value diagonal = c.has(1) ? scalar(c[1]) : c.size(0);
  return select(c.flag("upper", true) ? above >= diagonal : above <= diagonal, x, 0);
}

}  // namespace

Value padded_to(Value x, int axis, const Dim& size, Value fill) {
  std::vector<Dim> after(x.rank());
  after[axis] = size - x.size(axis);
  return pad(x, std::vector<Dim>(x.rank()), after, fill);
}

Entries view_entries() {
  return {
      {"Constant", kPlain, constant_node},
      {"ConstantOfShape", kPlain, constant_of_shape},
      {"Identity", kPlain, [](Call& c) { return Results{c.items().at(0)}; }},
      {"Shape", kPlain, shape_of},
      {"Size", kPlain, [](Call& c) { return c.size(c[0].type().numel()); }},
      {"Reshape", kPlain, reshape_to},
      {"Flatten", kPlain, flatten_at},
      {"Squeeze", kPlain, squeeze_axes},
      {"Unsqueeze", kPlain, unsqueeze_axes},
      {"Transpose", kPlain, transpose_axes},
      {"Expand", kPlain, expand},
      {"Tile", kPlain, [](Call& c) { return tile(c[0], shape_from(c, 1)); }},
      {"Concat", kPlain, [](Call& c) { return join(c, c.all(), c.integer("axis")); }},
      {"ConcatFromSequence", kPlain,
       [](Call& c) {
         if (!c.flag("new_axis")) return join(c, c.sequence(0), c.integer("axis"));
         return stack(c.sequence(0), axis_of(c.integer("axis"), c.sequence(0).at(0).rank() + 1));
       }},
      {"Split", kPlain, split},
      {"SplitToSequence", kPlain, split_to_sequence},
      {"Slice", kPlain, slice_axes},
      {"Pad", kPlain, pad_axes},
      {"CenterCropPad", kPlain, center_crop_pad},
      {"DepthToSpace", kPlain, move_depth},
      {"SpaceToDepth", kPlain, move_depth},
      {"Range", kWide, range},
      {"EyeLike", kPlain, eye_like},
      {"Trilu", kPlain, triangle},
  };
}

}  // namespace fusee::onnx
