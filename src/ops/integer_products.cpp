#include "ops/integer_products.h"

#include <algorithm>
#include <cmath>

#include "ops/contractions.h"
#include "ops/indexing.h"
#include "ops/pooling.h"
#include "ops/reductions.h"
#include "support/error.h"

namespace fusee::ops {
namespace {

constexpr int kSignBit = 128;
constexpr int kStep = op::step_elements(DType::kU8);

Value whole(Value x) { return cast(x, DType::kI32); }

/// The same differences with codes of `dtype`. The zero point becomes an i32, or empty if it is known to be 0.
Codes recoded(const Codes& given, DType dtype) {
  const Value x = given.values;
  for (const Value& each : {x, given.zero})
    require(!each || is_integer(each.dtype()), "it takes integers, not {}", each ? to_string(each.dtype()) : "");
  require(size_of(x.dtype()) == 1, "it takes 8-bit integers, not {}", to_string(x.dtype()));
  const int64_t shift = x.dtype() == dtype ? 0 : is_unsigned(dtype) ? kSignBit : -kSignBit;
  const Value values = shift == 0 ? x : shift > 0 ? as_unsigned(x) : cast(whole(x) + shift, dtype);
  const std::optional<Scalar> known = given.zero ? constant_value(given.zero) : int64_t{0};
  if (!known) return {values, whole(given.zero) + shift};
  const int64_t zero = std::get<int64_t>(*known) + shift;
  return {values, zero == 0 ? Value() : constant(x.builder(), DType::kI32, zero)};
}

/// Pads `axis` with zeros to whole words of four bytes.
Value in_words(Value x, int axis) { return pad_with_zeros(x, axis, 0, round_up(x.size(axis), kStep) - x.size(axis)); }

/// Stores what x is a view of.
Value stored_in_place(Value x) {
  if (const auto* strided = x.node().as<op::View>()) return view(stored_in_place(x.operand(0)), *strided);
  return x.node().is<op::Parameter>() ? x : stored(x);
}

bool varies_along(Value zero, int axis_from_end) {
  return zero && zero.rank() >= axis_from_end && zero.size(-axis_from_end) != 1;
}

/// For each result of the convolution, the sum of x's differences under its window, as [..., groups, 1].
Value window_sums(const Codes& x, const op::Conv& conv, const Shape& result) {
  const int last = x.values.rank() - 1;
  const Value by_group = split_axis(centred(x), last, conv.groups, floor_div(x.values.size(-1), conv.groups));
  const Value pixels = move_axes(squeeze(sum(by_group, {last + 1}), {last + 1}), last, 1);
  return unsqueeze(move_axes(sum_pool(pixels, {conv.window, {result.begin() + 1, result.end() - 1}}), 1, last),
                   last + 1);
}

}  // namespace

Value centred(const Codes& codes) { return codes.zero ? whole(codes.values) - whole(codes.zero) : whole(codes.values); }

Value dequantize(const Codes& codes, Value scale) { return cast(centred(codes), scale.dtype()) * scale; }

Value quantize(Value x, Value zero, DType dtype, int64_t low, int64_t high) {
  Value code = elementwise(ScalarOp::kRound, {x});
  // A known zero point is added last, where a later subtraction can cancel it.
  const std::optional<Scalar> known = is_integer(zero.dtype()) ? constant_value(zero) : std::nullopt;
  const int64_t offset = known && std::abs(std::get<int64_t>(*known)) <= UINT16_MAX ? std::get<int64_t>(*known) : 0;
  if (known != Scalar(offset)) code = code + cast(zero, x.dtype());
  const Value raised = select(code > low - offset, code, low - offset);
  // A float would go to u8 by way of i64, which few CPUs do in vectors.
  return cast(with_offset(whole(select(raised < high - offset, raised, high - offset)), offset), dtype);
}

Value quantize(Value x, Value zero) {
  const DType dtype = zero.dtype();
  require(is_integer(dtype) && size_of(dtype) <= 2, "it cannot give {}", to_string(dtype));
  return quantize(x, zero, dtype, std::get<int64_t>(identity(ReduceKind::kMax, dtype)),
                  std::get<int64_t>(identity(ReduceKind::kMin, dtype)));
}

Offset without_offset(Value x) {
  const bool is_sum = x.dtype() == DType::kI32 && (x.node().is(ScalarOp::kAdd) || x.node().is(ScalarOp::kSub));
  const std::optional<Scalar> known = is_sum ? constant_value(x.operand(1)) : std::nullopt;
  if (!known) return {x};
  return {x.operand(0), x.node().is(ScalarOp::kAdd) ? std::get<int64_t>(*known) : -std::get<int64_t>(*known)};
}

Value with_offset(Value x, int64_t offset) {
  const Offset parts = without_offset(x);
  const auto total = static_cast<int32_t>(parts.offset + offset);
  return total == 0 ? parts.base : parts.base + total;
}

Offset codes_as_floats(Value codes) {
  using enum ScalarOp;
  if (!codes.node().is(kCast)) return {};
  const auto [x, offset] = without_offset(codes.operand(0));
  if (!x.node().is(kCast) || x.operand(0).dtype() != DType::kF32) return {};
  // Each limit is select(a < b, value, limit).
  const auto limit_of = [](Value y, bool is_upper) -> std::optional<double> {
    const std::optional<Scalar> limit = y.node().is(kSelect) ? constant_value(y.operand(2)) : std::nullopt;
    const bool compares = limit && y.operand(0).node().is(kLt) &&
                          y.operand(0).operand(is_upper ? 0 : 1).id() == y.operand(1).id() &&
                          constant_value(y.operand(0).operand(is_upper ? 1 : 0)) == limit;
    return compares && std::get<double>(*limit) == std::trunc(std::get<double>(*limit))
               ? std::optional(std::get<double>(*limit))
               : std::nullopt;
  };
  const Value held = x.operand(0);
  const std::optional<double> high = limit_of(held, true);
  const std::optional<double> low = high ? limit_of(held.operand(1), false) : std::nullopt;
  const auto least = static_cast<double>((is_unsigned(codes.dtype()) ? 0 : -kSignBit) - offset);
  if (!low || *low < least || *high < *low || *high > least + 255 || !held.operand(1).operand(1).node().is(kRound))
    return {};
  return {held, offset};
}

Value as_unsigned(Value x) {
  if (const auto* strided = x.node().as<op::View>()) return view(as_unsigned(x.operand(0)), *strided);
  const bool is_narrowed = x.node().is(ScalarOp::kCast) && x.operand(0).dtype() == DType::kI32;
  return cast(with_offset(is_narrowed ? x.operand(0) : whole(x), kSignBit), DType::kU8);
}

// The product is expanded, so that the matmul reads raw bytes.
Value integer_matmul(const Codes& a, const Codes& b) {
  const Codes left = recoded(a, DType::kU8);
  const Codes right = recoded(b, DType::kI8);
  const int depth = left.values.rank() - 1;
  const auto for_each_batch = [&](Value x) {
    Shape shape(left.values.shape().begin(), left.values.shape().end() - 2);
    shape.insert(shape.end(), {x.size(-2), x.size(-1)});
    return broadcast_to(x, shape);
  };
  if (varies_along(left.zero, 1) || varies_along(right.zero, 2))
    return short_matmul(centred(left), for_each_batch(centred(right)));
  const int right_depth = right.values.rank() - 2;
  Value sums = a.values.builder().add(
      op::MatMul{}, {in_words(left.values, depth), for_each_batch(in_words(right.values, right_depth))});
  if (left.zero) sums = sums - left.zero * sum(whole(right.values), {right_depth});
  return right.zero ? sums - right.zero * sum(centred(left), {depth}) : sums;
}

Value integer_convolution(const Codes& x, const Codes& w, const op::Conv& conv) {
  Builder& builder = x.values.builder();
  const Codes input = recoded(x, DType::kU8);
  const Codes filter = recoded(w, DType::kI8);
  const int last = input.values.rank() - 1;
  // Bytes would fill a quarter of each word of a depthwise convolution. f32 holds such short sums exactly.
  constexpr int64_t kLongestExactSum = 256;
  if (filter.values.size(-2) == 1 && provably_le(numel(std::span(filter.values.shape()).first(last)), kLongestExactSum))
    return whole(builder.add(conv, {cast(centred(input), DType::kF32), cast(centred(filter), DType::kF32)}));

  // Few channels make a short loop, which should only move bytes.
  const bool is_padded = mod(filter.values.size(-2), kStep) != 0;
  const Value by_group =
      split_axis(is_padded ? stored_in_place(input.values) : input.values, last, conv.groups, filter.values.size(-2));
  const Value padding =
      input.zero ? cast(reshape(input.zero, {}), DType::kU8) : constant(builder, DType::kU8, int64_t{0});
  Value sums =
      builder.add(conv, {merge_axes(in_words(by_group, last + 1), last), in_words(filter.values, last - 1), padding});
  if (input.zero) sums = sums - input.zero * sum(whole(filter.values), axis_range(0, last));
  if (!filter.zero) return sums;
  Shape shape = split_axis(sums, last, conv.groups, floor_div(sums.size(-1), conv.groups)).shape();
  return sums - filter.zero * merge_axes(broadcast_to(window_sums(input, conv, sums.shape()), shape), last);
}

}  // namespace fusee::ops
