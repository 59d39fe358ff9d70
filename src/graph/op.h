// The kinds of node, with their attributes. An op and its operands' types fix the result's type (graph/infer.h).
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "graph/scalar_op.h"
#include "shape/integer.h"
#include "shape/requirement.h"
#include "shape/type.h"
#include "support/fields.h"

namespace fusee::op {

/// The graph's input at `index`. A frozen one keeps its values from call to call.
struct Parameter {
  int index = 0;
  std::string name;
  Type type;
  bool frozen = false;
  bool operator==(const Parameter&) const = default;
};

/// One element, of rank 0. Larger constants are views of one; weights are parameters.
struct Constant {
  DType dtype = DType::kF32;
  Scalar value;
  bool operator==(const Constant& other) const;
};

/// i64[size], holding start, start + step and so on.
struct Iota {
  Dim size;
  Dim start = 0;
  Dim step = 1;
  bool operator==(const Iota&) const = default;
};

/// Operands have one shape and one dtype, except the bool condition of a select. Only the two casts set `to`.
struct Elementwise {
  ScalarOp op = ScalarOp::kCopy;
  std::optional<DType> to;
  /// Marks a cast that rounds an op's result to a half type, where the model's format also allows the result to stay in
  /// f32. A pass may then skip the rounding.
  bool skippable = false;
  bool operator==(const Elementwise&) const = default;
};

/// Element i is the operand's at the row-major position offset + i . strides.
/// It stands for reshape, permute, slice, broadcast, flip, diagonal and sliding windows.
struct View {
  Shape shape;
  std::vector<Dim> strides;
  Dim offset = 0;
  bool operator==(const View&) const = default;
};

/// Operands: x, and a fill value of rank 0. No amount is negative.
struct Pad {
  std::vector<Dim> before;
  std::vector<Dim> after;
  bool operator==(const Pad&) const = default;
};

struct Concat {
  int axis = 0;
  bool operator==(const Concat&) const = default;
};

/// The sorted `axes` get size 1. Not for half types. Over no elements it gives the identity.
struct Reduce {
  ReduceKind kind = ReduceKind::kSum;
  std::vector<int> axes;
  bool operator==(const Reduce&) const = default;
};

/// Inclusive and in index order. Not for half types. f32 accumulates in f64, as eager does.
struct Scan {
  ReduceKind kind = ReduceKind::kSum;
  int axis = 0;
  bool operator==(const Scan&) const = default;
};

/// Operands: x, and k i64 tensors of one shape S, which index x's first k axes. The result's shape is S followed by
/// x's other axes. With `wrap`, a negative index counts from the end. Any other index outside x is an IndexError.
struct Gather {
  bool wrap = false;
  bool operator==(const Gather&) const = default;
};

/// Operands: x[outer, length, inner], an i64 index[outer, count, inner or 1] and updates[outer, count, inner].
/// The result is x, with update [o, c, i] at [o, index[o, c, i], i], in the order of c. With `combine`, an update is
/// combined with what is there by `kind`, which is not for half types. Indices are as for a gather that wraps.
struct Scatter {
  bool combine = false;
  ReduceKind kind = ReduceKind::kSum;
  /// Set for an append to a cache of this length, whose index has one column, with values in [0, clears_to). The rows
  /// from the one after the last update's up to `clears_to` become zeros.
  std::optional<Dim> clears_to;
  bool operator==(const Scatter&) const = default;
  FUSEE_FIELDS(combine, kind, clears_to)
};

/// The i64 indices that sort each line along the last axis. The sort is stable, and NaN is the greatest value. Not for
/// half types.
struct Sort {
  bool descending = false;
  std::optional<Dim> first;  ///< If set, the result has only the first so many indices of each line.
  bool operator==(const Sort&) const = default;
  FUSEE_FIELDS(descending, first)
};

/// A matrix that is stored in few bits, as f32[N, K]: (code - zero point) * scale, with one scale for each `block`
/// elements of a row. Operands: codes u8[N, K * bits / 8], unsigned and from the low bits of a byte up; scales
/// [N, K / block] of a float dtype; and, optionally, zero points of that shape, in u8 or f32. Without them the zero
/// point is 2^(bits - 1). `bits` is 2, 4 or 8, or else 16 for a single operand that holds [N, K] of a half type.
/// With `packed_rows` (N), a back end has given the operands a layout of its own, which only it can read.
struct Dequantize {
  int bits = 8;
  int64_t block = 1;
  std::optional<Dim> packed_rows;
  bool operator==(const Dequantize&) const = default;
};

/// How many elements along K a matmul consumes in one step: 1, or for a narrow dtype as many as fill 32 bits.
constexpr int step_elements(DType dtype) { return size_of(dtype) < 4 ? 4 / size_of(dtype) : 1; }

/// [batch..., M, K] times [batch..., K, N], in f32 or f64. Of narrow operands, two of one half type give f32, u8 times
/// i8 gives i32, and K is in whole steps.
/// With `packed_columns` (N), a back end has given the second operand a layout of its own, which only it can read.
/// With `pairs`, all are i32, and an operand's element holds two i16. A product is that of the low halves plus that of
/// the high ones, and sums wrap.
/// The left side may also be i8 where the right one is f32.
struct MatMul {
  std::optional<Dim> packed_columns;
  bool pairs = false;
  /// If not 0, the f32 left side is first rounded to 8 bits, in blocks of this size along K: each element becomes a
  /// whole multiple of its block's largest magnitude over 127. A block that is not finite becomes NaN.
  int64_t left_block = 0;
  bool operator==(const MatMul&) const = default;
};

/// One spatial axis of a convolution. Padding is zeros, and is not negative.
struct WindowAxis {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  Dim before = 0;
  Dim after = 0;
  bool operator==(const WindowAxis&) const = default;
  FUSEE_FIELDS(size, stride, dilation, before, after)

  /// How many input positions a window spans, from its first tap to its last.
  int64_t span() const { return checked_add(checked_mul(size - 1, dilation), 1); }
};

/// Channels last, in f32 or f64: x[N, spatial..., C] and w[window..., C / groups, O] give [N, spatial..., O].
/// With `packed_columns` (O / groups), a back end has packed w, as for a matmul. `winograd` and a third operand then
/// belong to that back end too (cpu/passes.h).
/// `pairs` is as for a matmul.
/// Two bf16 give f32. A u8 x and an i8 w give i32, and a third operand, a u8 of rank 0, fills their padding. For both,
/// C / groups is in whole steps. With `skips_padding`, the padding is left out of the sums. That differs from zeros for
/// a weight that is not finite.
struct Conv {
  std::vector<WindowAxis> window;
  int64_t groups = 1;
  std::optional<Dim> packed_columns;
  int winograd = 0;
  bool pairs = false;
  bool skips_padding = false;
  bool operator==(const Conv&) const = default;
};

/// softmax(scale * q k' + mask) v, in f32 or f64. Operands: q[B, Q, H, D], k[B, K, G, D], v[B, K, G, E] and,
/// optionally, mask[B, H, Q, K] of the same dtype; the result is [B, Q, H, E]. Head h reads group h / (H / G).
/// With `causal`, query i sees keys 0 to i. A row whose scores are all -infinity, or that has no keys, gives zeros.
/// k and v may be of a half type where q is f32.
struct Attention {
  double scale = 1;
  bool causal = false;
  bool plain_softmax = false;  ///< A row of -infinity gets NaN weights, as the formula says, instead of zeros.
  bool nan_guard = false;      ///< Weights that are NaN are replaced by 0 before they multiply v.
  /// A further operand, i64[B, Q, 2], gives each query its first key and the end of its keys. The others count for
  /// nothing, but a kernel may multiply their values by 0.
  bool bounded = false;
  double cap = 0;  ///< If not 0, a scaled product x becomes cap * tanh(x / cap), before the mask. Needs bounds.
  /// An operand [H], after the bounds, holds each head's score for one more key, whose value is zero. Needs bounds.
  bool sinks = false;
  /// If not 0, a back end computes a bounded attention in two nodes. The first gives partial results for runs of so
  /// many keys, which only that back end can read. The second `merges_chunks`, and takes those as its last operand.
  int64_t chunk = 0;
  bool merges_chunks = false;
  /// The last operand, [B, H, Q, K], multiplies the weights after the softmax. Not with bounds.
  bool dropout = false;
  /// The result is flat: the usual one, followed by the logarithm of each softmax's denominator, as [B, H, Q]. That is
  /// 0 for a row that gives zeros. Not with bounds.
  bool log_totals = false;
  /// The most queries that the node of the chunks serves. With more, it has no elements.
  static constexpr int64_t kFewQueries = 8;

  bool operator==(const Attention&) const = default;
  FUSEE_FIELDS(scale, causal, plain_softmax, nan_guard, bounded, cap, sinks, chunk, merges_chunks, dropout, log_totals)

  bool gives_chunks() const { return chunk != 0 && !merges_chunks; }
  size_t operands_after_mask() const {
    return (bounded ? 1 : 0) + (sinks ? 1 : 0) + (merges_chunks ? 1 : 0) + (dropout ? 1 : 0);
  }
  /// For a node with so many operands.
  bool has_mask(size_t operands) const { return operands == 4 + operands_after_mask(); }
  size_t bounds_operand(size_t operands) const { return operands - operands_after_mask(); }
  size_t sinks_operand(size_t operands) const { return bounds_operand(operands) + 1; }
};

/// The gradients of an attention, in f32 or f64. Operands: q, k and v as there; the gradient of its result,
/// [B, Q, H, E]; its log totals, [B, H, Q]; the sums over E of its result times that gradient, [B, H, Q]; and then its
/// mask and its dropout, if it has them. The result is flat: the gradients for q, [B, Q, H, D], and for each head's use
/// of k and of v, [B, K, H, D] and [B, K, H, E].
struct AttentionGradient {
  static constexpr size_t kMask = 6;  ///< The operand's number.

  double scale = 1;
  bool causal = false;
  bool dropout = false;
  bool operator==(const AttentionGradient&) const = default;

  /// For a node with so many operands.
  bool has_mask(size_t operands) const { return operands == kMask + (dropout ? 2 : 1); }
};

/// Output `result`, of `type`, of the module's function number `callee`.
struct Call {
  int callee = 0;
  int result = 0;
  Type type;
  bool operator==(const Call&) const = default;
};

// A loop's body is the nodes between a Loop and its Repeat that depend on that Loop. Any other node is computed once,
// before the loop. A value leaves the body only by a Final or a Stacked. Conditions are bools of rank 0.

/// Begins a loop, and gives the number of the current trip as an i64 of rank 0. Operands: the condition of the first
/// trip and, for a nested loop, the enclosing Loop. The loop makes at most `trips` trips; with 1, it is one side of a
/// branch. Loops are never interned.
struct Loop {
  std::optional<Dim> trips;
  bool operator==(const Loop&) const = default;
};

/// A loop-carried value. Operands: its value on the first trip, and its Loop. States are never interned.
struct State {
  /// The sorted axes whose sizes may change from trip to trip. Each of `sizes` is a symbol, which this node defines as
  /// the size of that axis on the current trip.
  std::vector<int> axes;
  Shape sizes;
  bool operator==(const State&) const = default;
};

/// Operands: x and a Loop. Gives x unchanged, and pins its users inside the loop, so that they run only if a trip does.
struct Capture {
  bool operator==(const Capture&) const = default;
};

/// The end of a trip; it has no elements. Operands: the Loop, the condition of the next trip, and then each State
/// followed by its next value.
struct Repeat {
  bool operator==(const Repeat&) const = default;
};

/// Operands: a Repeat and a State of its loop. Gives the state's value when the loop has ended.
struct Final {
  /// The state's `axes`, and the symbols that this node defines as their last sizes.
  std::vector<int> axes;
  Shape sizes;
  bool operator==(const Final&) const = default;
};

/// Operands: a Repeat, and an x that comes before it. Gives the x of every trip, stacked along a new first axis. The
/// loop must have the same `trips`, and the constant true for both its conditions.
struct Stacked {
  Dim trips;
  bool operator==(const Stacked&) const = default;
};

// Sizes from data (graph/data_sizes.h). A node that mentions such a symbol depends on the node that defines it, as it
// does on its operands.

/// Operand: i64[k], which is also the result. Defines each of the k `symbols` as one of its elements. An element that
/// is negative or above kLargestSizeFromData is an Error.
struct ReadSizes {
  Shape symbols;
  bool operator==(const ReadSizes&) const = default;
};

/// Raises an Error unless the requirement holds. It has no elements, and stays in a graph without any user. Its operand
/// only gives it a place: the Loop in whose trips it is checked, or any value from outside all loops.
struct Assert {
  Requirement requirement;
  bool operator==(const Assert&) const = default;
};

}  // namespace fusee::op

namespace fusee {

using Op = std::variant<op::Parameter, op::Constant, op::Iota, op::Elementwise, op::View, op::Pad, op::Concat,
                        op::Reduce, op::Scan, op::Gather, op::MatMul, op::Conv, op::Attention, op::Call, op::Scatter,
                        op::Sort, op::Dequantize, op::AttentionGradient, op::Loop, op::State, op::Capture, op::Repeat,
                        op::Final, op::Stacked, op::ReadSizes, op::Assert>;

/// Whether the op makes up a loop, or reads or checks sizes. Those are the last alternatives of Op.
inline bool is_control(const Op& op) {
  constexpr size_t kFirst = 18;
  static_assert(std::is_same_v<std::variant_alternative_t<kFirst, Op>, op::Loop>);
  return op.index() >= kFirst;
}

/// Whether nodes of this op are never interned: two are distinct even with equal attributes and operands.
inline bool is_unique(const Op& op) {
  return std::holds_alternative<op::Loop>(op) || std::holds_alternative<op::State>(op);
}

/// Whether the op, with a result of `dtype`, can raise an error at run time because of its operand 1: a bad index, a
/// zero divisor or a false condition.
bool may_fault(const Op& op, DType dtype);

/// The op's word in the text form: "view", "matmul", or a scalar op's name.
std::string_view name_of(const Op& op);

/// Equal ops have equal hashes.
uint64_t hash_of(const Op& op);

}  // namespace fusee
