#include "graph/infer.h"

#include <algorithm>
#include <cmath>

#include "graph/scalar.h"
#include "support/error.h"

namespace fusee {
namespace {

bool negative(const Dim& dim) { return dim.is_constant() && dim.constant() < 0; }

class Inference {
 public:
  Inference(const Op& op, std::span<const Type* const> operands, std::span<const Symbol> symbols)
      : op_(op), operands_(operands), symbols_(symbols) {}

  Type operator()(const op::Parameter& parameter) const {
    arity(0, 0);
    return parameter.type;
  }

  Type operator()(const op::Constant& constant) const {
    arity(0, 0);
    const Scalar exact = convert(constant.value, constant.dtype);
    const bool nan = std::holds_alternative<double>(exact) && std::isnan(std::get<double>(exact));
    check(exact.index() == constant.value.index() && (nan || exact == constant.value), "the value is not of its dtype");
    return {constant.dtype, {}};
  }

  Type operator()(const op::Iota& iota) const {
    arity(0, 0);
    return {DType::kI64, {iota.size}};
  }

  Type operator()(const op::Elementwise& elementwise) const {
    const ScalarOpInfo& scalar = info(elementwise.op);
    arity(scalar.arity, scalar.arity);
    const Type& last = *operands_.back();
    for (size_t i = 0; i < operands_.size(); ++i) {
      check(in(i).shape == last.shape, "the shapes differ");
      if (elementwise.op == ScalarOp::kSelect && i == 0) {
        check(in(0).dtype == DType::kBool, "the condition is not a bool");
      } else {
        check(in(i).dtype == last.dtype, "the dtypes differ");
      }
    }
    check(scalar.accepts(last.dtype), "the op is not defined for this dtype");
    check(elementwise.to.has_value() == scalar.names_dtype(), "a cast, and no other op, names a dtype");
    check(elementwise.op != ScalarOp::kBitCast ||
              (elementwise.to != DType::kBool && size_of(elementwise.to.value_or(last.dtype)) == size_of(last.dtype)),
          "the result must be a number of the same size");
    return {elementwise.to.value_or(scalar.compares() ? DType::kBool : last.dtype), last.shape};
  }

  Type operator()(const op::View& view) const {
    arity(1, 1);
    check(view.shape.size() == view.strides.size(), "each axis needs one stride");
    const auto constant = [](const Dim& dim) { return dim.is_constant(); };
    const Dim available = in(0).numel();
    if (std::ranges::all_of(view.shape, constant) && std::ranges::all_of(view.strides, constant) &&
        constant(view.offset) && constant(available) && std::ranges::none_of(view.shape, negative) &&
        numel(view.shape) != 0) {
      Dim first = view.offset;
      Dim last = view.offset;
      for (size_t axis = 0; axis < view.shape.size(); ++axis) {
        (negative(view.strides[axis]) ? first : last) += view.strides[axis] * (view.shape[axis] - 1);
      }
      check(first.constant() >= 0 && last.constant() < available.constant(), "the view reaches outside its operand");
    }
    return {in(0).dtype, view.shape};
  }

  Type operator()(const op::Pad& pad) const {
    arity(2, 2);
    check(in(1) == Type{in(0).dtype, {}}, "the fill value must have rank 0 and the operand's dtype");
    Type type = in(0);
    check(pad.before.size() == type.shape.size() && pad.after.size() == type.shape.size(),
          "each axis needs an amount before and after");
    for (int axis = 0; axis < type.rank(); ++axis) {
      check(!negative(pad.before[axis]) && !negative(pad.after[axis]), "an amount is negative");
      type.shape[axis] += pad.before[axis] + pad.after[axis];
    }
    return type;
  }

  Type operator()(const op::Concat& concat) const {
    check(!operands_.empty(), "it needs an operand");
    check_axis(concat.axis);
    Type type = in(0);
    for (size_t i = 1; i < operands_.size(); ++i) {
      check(in(i).rank() == type.rank(), "the ranks differ");
      Type expected = type;
      expected.shape[concat.axis] = in(i).shape[concat.axis];
      check(in(i) == expected, "the operands differ in dtype or along another axis");
      type.shape[concat.axis] += in(i).shape[concat.axis];
    }
    return type;
  }

  Type operator()(const op::Reduce& reduce) const {
    Type type = accumulated();
    check(std::ranges::adjacent_find(reduce.axes, std::greater_equal()) == reduce.axes.end(), "the axes must ascend");
    for (const int axis : reduce.axes) {
      check_axis(axis);
      type.shape[axis] = 1;
    }
    return type;
  }

  Type operator()(const op::Scan& scan) const {
    Type type = accumulated();
    check_axis(scan.axis);
    return type;
  }

  Type operator()(const op::Gather& /*gather*/) const {
    check(operands_.size() >= 2, "it needs a tensor and an index");
    const int indexed = static_cast<int>(operands_.size()) - 1;
    check(indexed <= in(0).rank(), "there are more indices than axes");
    for (int i = 1; i <= indexed; ++i)
      check(in(i) == Type{DType::kI64, in(1).shape}, "indices must be i64 of one shape");
    Type type{in(0).dtype, in(1).shape};
    type.shape.insert(type.shape.end(), in(0).shape.begin() + indexed, in(0).shape.end());
    return type;
  }

  Type operator()(const op::Scatter& scatter) const {
    arity(3, 3);
    for (const Type* operand : operands_) check(operand->rank() == 3, "every operand must have rank 3");
    const Shape& x = in(0).shape;
    const Shape& index = in(1).shape;
    check(in(1).dtype == DType::kI64 && index[0] == x[0] && (index[2] == x[2] || index[2] == 1),
          "the index is not i64[outer, count, inner or 1]");
    check(in(2) == Type{in(0).dtype, {x[0], index[1], x[2]}},
          "the updates are not [outer, count, inner], of x's dtype");
    check(!scatter.combine || !is_half(in(0).dtype), "half types must be widened first");
    check(!scatter.clears_to || (index[2] == 1 && !scatter.combine), "an append replaces whole rows");
    return in(0);
  }

  Type operator()(const op::Sort& sort) const {
    Type type = accumulated();
    check_axis(0);
    if (sort.first) {
      check(!negative(type.shape.back() - *sort.first), "a line has fewer elements than `first`");
      type.shape.back() = *sort.first;
    }
    return {DType::kI64, type.shape};
  }

  Type operator()(const op::Dequantize& dequantize) const {
    const int rank = dequantize.packed_rows ? 3 : 2;
    const bool halves = dequantize.bits == 16;
    arity(halves ? 1 : 2, halves ? 1 : 3);
    for (const Type* operand : operands_) check(operand->rank() == rank, "an operand has the wrong rank");
    const Dim rows = dequantize.packed_rows.value_or(in(0).shape[0]);
    if (halves) {
      check(is_half(in(0).dtype), "16 bits are for a half type");
      return {DType::kF32, {rows, in(0).shape[1]}};
    }
    check(dequantize.bits == 2 || dequantize.bits == 4 || dequantize.bits == 8, "a code has 2, 4, 8 or 16 bits");
    check(dequantize.block >= 1 && dequantize.block % (8 / dequantize.bits) == 0, "a block must fill whole bytes");
    check(in(0).dtype == DType::kU8 && is_float(in(1).dtype) && in(1).dtype != DType::kF64,
          "the codes are not u8, or the scales are not f32 or a half type");
    check(operands_.size() == 2 ||
              (in(2).shape == in(1).shape && (in(2).dtype == DType::kU8 || in(2).dtype == DType::kF32)),
          "the zero points are not u8 or f32, in the shape of the scales");
    const Dim depth = in(1).shape[1] * dequantize.block;
    check(in(0).shape[0] == in(1).shape[0] && in(0).numel() * 8 == in(1).numel() * dequantize.block * dequantize.bits,
          "the codes do not fill one block for each scale");
    return {DType::kF32, {rows, depth}};
  }

  Type operator()(const op::MatMul& matmul) const {
    arity(2, 2);
    const int step = op::step_elements(in(1).dtype);
    const bool bytes = in(0).dtype == DType::kU8 && in(1).dtype == DType::kI8;
    const bool narrow = !matmul.pairs && (bytes || (is_half(in(0).dtype) && in(1).dtype == in(0).dtype));
    const bool mixed = !matmul.pairs && in(0).dtype == DType::kI8 && in(1).dtype == DType::kF32;
    if (!narrow && !mixed) check_contraction(matmul.pairs, ", unless they have one half type, or are u8 and i8");
    const Shape& a = in(0).shape;
    const Shape& b = in(1).shape;
    check(a.size() >= 2 && b.size() == a.size() + (matmul.packed_columns ? 1 : 0), "the ranks do not fit");
    check(std::equal(a.begin(), a.end() - 2, b.begin()), "the batch sizes differ");
    check(matmul.packed_columns || a.back() == b[b.size() - 2], "the inner sizes differ");
    check(!narrow || mod(a.back(), step) == 0, "the inner size of narrow operands must fill words of 32 bits");
    check(matmul.left_block == 0 ||
              (matmul.left_block > 0 && in(0).dtype == DType::kF32 && mod(a.back(), matmul.left_block) == 0),
          "left_block is for an f32 left side of whole blocks");
    Type type = in(0);
    if (narrow || mixed) type.dtype = bytes ? DType::kI32 : DType::kF32;
    type.shape.back() = matmul.packed_columns.value_or(b.back());
    return type;
  }

  Type operator()(const op::Conv& conv) const {
    arity(2, 3);
    const bool bytes = !conv.pairs && conv.winograd == 0 && in(0).dtype == DType::kU8 && in(1).dtype == DType::kI8;
    const bool narrow =
        bytes || (!conv.pairs && conv.winograd == 0 && in(0).dtype == DType::kBF16 && in(1).dtype == DType::kBF16);
    arity(bytes ? 3 : 2, bytes || conv.winograd != 0 ? 3 : 2);
    if (!narrow) check_contraction(conv.pairs, ", unless they are bf16, or u8 and i8");
    check(!bytes || in(2) == Type{DType::kU8, {}}, "the padding's value is not a u8 of rank 0");
    check(!(conv.pairs || narrow) || !conv.skips_padding, "only f32 and f64 can skip padding");
    const size_t spatial = conv.window.size();
    const Shape& w = in(1).shape;
    check(in(0).shape.size() == spatial + 2 && w.size() == (conv.packed_columns ? 4 : spatial + 2),
          "the ranks do not fit the window");
    check(conv.groups >= 1, "groups must be positive");
    Type type = in(0);
    for (size_t i = 0; i < spatial; ++i) {
      const op::WindowAxis& axis = conv.window[i];
      check(axis.size >= 1 && axis.stride >= 1 && axis.dilation >= 1, "sizes, strides and dilations must be positive");
      check(!negative(axis.before) && !negative(axis.after), "padding is negative");
      check(conv.packed_columns || w[i] == axis.size, "the weights do not have the window's size");
      type.shape[i + 1] = window_positions(type.shape[i + 1], axis);
    }
    const Dim& channels = in(0).shape.back();
    if (narrow) {
      check(mod(floor_div(channels, conv.groups), op::step_elements(in(0).dtype)) == 0,
            "the channels of a group must fill words of 32 bits");
      type.dtype = bytes ? DType::kI32 : DType::kF32;
    }
    check(conv.packed_columns || conv.winograd == 0, "winograd is for packed weights");
    if (conv.packed_columns) {
      type.shape.back() = *conv.packed_columns * conv.groups;
    } else {
      check(w[spatial] * conv.groups == channels, "the weights do not have the input's channels");
      check(exact_div(w.back(), conv.groups).has_value(), "groups do not divide the output channels");
      type.shape.back() = w.back();
    }
    return type;
  }

  /// Checks the first three operands as queries, keys and values, and returns the type of their scores.
  Type scores_of_heads(bool allows_narrow_cache) const {
    const DType dtype = in(0).dtype;
    for (size_t i = 0; i < 3; ++i) {
      const bool narrow_cache = allows_narrow_cache && i > 0 && dtype == DType::kF32 && is_half(in(i).dtype);
      check(narrow_cache || (in(i).dtype == dtype && is_float(dtype) && !is_half(dtype)),
            "the operands must all be f32 or all be f64");
      check(in(i).rank() == 4, "every operand must have rank 4");
    }
    const Shape& q = in(0).shape;
    const Shape& k = in(1).shape;
    check(q[0] == k[0] && q[3] == k[3], "queries and keys differ in batch or width");
    check(std::equal(k.begin(), k.end() - 1, in(2).shape.begin()), "keys and values differ in batch, length or heads");
    check(q[2] == k[2] || exact_div(q[2], k[2]), "the key heads do not divide the query heads");
    return {dtype, {q[0], q[2], q[1], k[1]}};
  }

  Type operator()(const op::AttentionGradient& gradient) const {
    const size_t least = op::AttentionGradient::kMask + (gradient.dropout ? 1 : 0);
    arity(least, least + 1);
    const Type scores = scores_of_heads(false);
    const Shape& q = in(0).shape;
    const Dim& width = in(2).shape[3];
    check(in(3) == Type{scores.dtype, {q[0], q[1], q[2], width}}, "the gradient does not have the type of the result");
    for (const size_t i : {4, 5})
      check(in(i) == Type{scores.dtype, {q[0], q[2], q[1]}}, "a total is not [batch, heads, queries]");
    for (size_t i = op::AttentionGradient::kMask; i < operands_.size(); ++i)
      check(in(i) == scores, "the mask or the dropout is not [batch, heads, queries, keys]");
    return {scores.dtype, {q[0] * q[2] * (q[1] * q[3] + scores.shape[3] * (q[3] + width))}};
  }

  Type operator()(const op::Attention& attention) const {
    arity(3 + attention.operands_after_mask(), 4 + attention.operands_after_mask());
    const Type scores = scores_of_heads(true);
    const DType dtype = scores.dtype;
    const Shape& q = in(0).shape;
    const Shape& k = in(1).shape;
    const Shape& v = in(2).shape;
    check(!attention.has_mask(operands_.size()) || in(3) == scores,
          "the mask is not [batch, heads, queries, keys], in the dtype of the queries");
    check(!attention.dropout || in(operands_.size() - 1) == scores, "the dropout is not [batch, heads, queries, keys]");
    check(!(attention.dropout || attention.log_totals) ||
              !(attention.bounded || attention.plain_softmax || attention.nan_guard),
          "dropout and log_totals do not go with bounds, plain_softmax or nan_guard");
    check(!attention.bounded || in(attention.bounds_operand(operands_.size())) == Type{DType::kI64, {q[0], q[1], 2}},
          "the bounds are not i64[batch, queries, 2]");
    check(!attention.bounded || (!attention.plain_softmax && !attention.nan_guard),
          "bounds do not go with plain_softmax or nan_guard");
    check(attention.bounded || (attention.cap == 0 && !attention.sinks), "a cap and sinks need bounds");
    check(!attention.sinks || in(attention.sinks_operand(operands_.size())) == Type{dtype, {q[2]}},
          "the sinks are not [heads], in the dtype of the queries");
    check(attention.chunk == 0 ? !attention.merges_chunks : attention.chunk > 0 && attention.bounded,
          "chunks are for a bounded attention");
    if (attention.log_totals) return {dtype, {q[0] * q[1] * q[2] * (v[3] + 1)}};
    if (!attention.gives_chunks()) return {dtype, {q[0], q[1], q[2], v[3]}};
    // After the sums of a chunk come its highest score and its total weight.
    return {dtype, {q[0], q[1] * has_few_queries(q[1]), q[2], ceil_div(k[1], attention.chunk), v[3] + 2}};
  }

  Type operator()(const op::Call& call) const { return call.type; }

  Type operator()(const op::Loop& /*loop*/) const {
    arity(1, 2);
    check_condition(0);
    return {DType::kI64, {}};
  }

  Type operator()(const op::State& state) const { return resized(one_of_two(0), state.axes, state.sizes); }
  Type operator()(const op::Capture& /*capture*/) const { return one_of_two(0); }

  Type operator()(const op::Repeat& /*repeat*/) const {
    check(operands_.size() >= 2 && operands_.size() % 2 == 0,
          "it takes a loop, a condition, and each state with its next value");
    check_condition(1);
    // The Nesting compares the sizes, since it knows which may change.
    for (size_t i = 2; i < operands_.size(); i += 2)
      check(in(i).dtype == in(i + 1).dtype && in(i).rank() == in(i + 1).rank(), "a state changes its type");
    return {DType::kBool, {0}};
  }

  Type operator()(const op::Final& last) const { return resized(one_of_two(1), last.axes, last.sizes); }

  Type operator()(const op::Stacked& stacked) const {
    Type type = one_of_two(1);
    type.shape.insert(type.shape.begin(), stacked.trips);
    return type;
  }

  Type operator()(const op::ReadSizes& read) const {
    arity(1, 1);
    check(in(0) == Type{DType::kI64, {std::ssize(read.symbols)}} && !read.symbols.empty(),
          "it takes a vector of one i64 for each symbol");
    check_symbols(read.symbols);
    return in(0);
  }

  Type operator()(const op::Assert& /*assertion*/) const {
    arity(1, 1);
    return {DType::kBool, {0}};
  }

  void check(bool condition, std::string_view cause) const {
    if (condition) return;
    std::string types;
    for (const Type* operand : operands_)
      types += (types.empty() ? " of " : ", ") + to_string(*operand, names_of(symbols_));
    fail("{}{}: {}", name_of(op_), types, cause);
  }

 private:
  const Type& in(size_t i) const { return *operands_[i]; }

  void arity(size_t least, size_t most) const {
    if (operands_.size() >= least && operands_.size() <= most) return;
    check(false, fmt::format("it takes {}{} operands, not {}", least, least == most ? "" : fmt::format(" or {}", most),
                             operands_.size()));
  }

  void check_axis(int axis) const {
    if (axis < 0 || axis >= in(0).rank()) check(false, fmt::format("there is no axis {}", axis));
  }

  void check_condition(size_t i) const {
    check(in(i) == Type{DType::kBool, {}}, "the condition is not a bool of rank 0");
  }

  Type one_of_two(size_t i) const {
    arity(2, 2);
    return in(i);
  }

  void check_symbols(const Shape& defined) const {
    for (const Dim& size : defined) {
      const Atom* atom = size.as_atom();
      check(atom && atom->kind == Atom::Kind::kSymbol && atom->id < std::ssize(symbols_),
            "what it defines is no symbol");
    }
  }

  Type resized(Type type, const std::vector<int>& axes, const Shape& sizes) const {
    check(axes.size() == sizes.size() && std::ranges::adjacent_find(axes, std::greater_equal()) == axes.end(),
          "the axes must ascend, and each needs one size");
    check_symbols(sizes);
    for (size_t i = 0; i < axes.size(); ++i) {
      check(axes[i] >= 0 && axes[i] < type.rank(), "it resizes an axis that does not exist");
      type.shape[axes[i]] = sizes[i];
    }
    return type;
  }

  Type accumulated() const {
    arity(1, 1);
    check(!is_half(in(0).dtype), "half types must be widened first");
    return in(0);
  }

  void check_contraction(bool pairs = false, std::string_view unless = "") const {
    for (const Type* operand : operands_) {
      if (pairs) {
        check(operand->dtype == DType::kI32, "pairs must be i32");
      } else {
        const bool fits = operand->dtype == in(0).dtype && is_float(in(0).dtype) && !is_half(in(0).dtype);
        if (!fits) check(false, fmt::format("the operands must all be f32 or all be f64{}", unless));
      }
    }
  }

  const Op& op_;
  std::span<const Type* const> operands_;
  std::span<const Symbol> symbols_;
};

}  // namespace

Type infer_type(const Op& op, std::span<const Type* const> operands, std::span<const Symbol> symbols) {
  const Inference inference(op, operands, symbols);
  Type type = std::visit(inference, op);
  if (type.rank() > kMaxRank) inference.check(false, fmt::format("the rank is above {}", kMaxRank));
  inference.check(std::ranges::none_of(type.shape, negative), "a size is negative");
  return type;
}

Dim has_few_queries(const Dim& queries) { return max(min(op::Attention::kFewQueries + 1 - queries, 1), 0); }

Dim window_positions(const Dim& size, const op::WindowAxis& axis) {
  return floor_div(size + axis.before + axis.after - axis.span(), axis.stride) + 1;
}

}  // namespace fusee
