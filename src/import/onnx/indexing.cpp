// Gathers and scatters, and the ops built on them, such as TopK and the classification losses.
#include "import/onnx/table.h"

namespace fusee::onnx {
namespace {

using namespace ops;

Value gather_axis(const Call& c) {
  const Value x = c[0];
  const int axis = axis_of(c.integer("axis", 0), x.rank());
  const std::optional<Scalar> known =
      c[1].rank() == 0 && is_integer(c[1].dtype()) ? constant_value(c[1]) : std::nullopt;
  if (known) {
    const int64_t given = std::get<int64_t>(*known);
    const Dim index = given < 0 ? x.size(axis) + given : given;
    Assumptions& sizes = c.translation().assumptions();
    if (sizes.decide_at_most(0, index) == true && sizes.decide_at_most(index + 1, x.size(axis)) == true)
      return squeeze(slice(x, axis, index, 1), {axis});
  }
  return take(x, {axis}, std::array{c[1]}, axis, true);
}

Value gather_elements(const Call& c) {
  const Value index = c.ranked(1, c[0].rank(), c[0].rank());
  const int axis = axis_of(c.integer("axis", 0), index.rank());
  std::vector<Value> indices;
  for (const int other : axis_range(0, index.rank()))
    indices.push_back(other == axis ? index : positions(index, other));
  return take(c[0], axis_range(0, index.rank()), indices, 0, true);
}

/// The indices of GatherND or ScatterND, as one tensor for each indexed axis. The first `batch_axes` axes are indexed
/// by their own positions.
std::vector<Value> coordinates(const Call& c, int64_t batch_axes) {
  const Value index = cast(c.ranked(1, 1, kMaxRank), DType::kI64);
  const int last = index.rank() - 1;
  const int64_t depth = fix(index.size(last));
  require(batch_axes >= 0 && batch_axes <= last && depth >= 1 && depth <= c[0].rank() - batch_axes,
          "the indices do not fit rank {}", c[0].rank());
  std::vector<Value> list;
  for (int64_t i = 0; i < depth; ++i) list.push_back(squeeze(slice(index, last, i, 1), {last}));
  const Value first = list[0];
  for (int axis = 0; axis < batch_axes; ++axis) list.insert(list.begin() + axis, positions(first, axis));
  return list;
}

/// The updates of a scatter, with their sizes written as the indices have them.
Value with_shape(const Call& c, Value updates, const Shape& shape) {
  for (int axis = 0; updates.rank() == std::ssize(shape) && axis < updates.rank(); ++axis) {
    if (c.is_unknown(updates.size(axis) - shape[axis])) updates = c.with_size(updates, axis, shape[axis]);
  }
  return updates;
}

/// `place(x, updates, reduction)` does the scatter.
Value scattered(const Call& c, const std::function<Value(Value, Value, std::optional<ReduceKind>)>& place) {
  static const std::map<std::string_view, ReduceKind> kKinds{
      {"add", ReduceKind::kSum}, {"mul", ReduceKind::kProd}, {"min", ReduceKind::kMin}, {"max", ReduceKind::kMax}};
  const std::string_view name = c.choice("reduction", {"none", "add", "mul", "min", "max", "mean"});
  if (name != "mean") return place(c[0], c[2], name == "none" ? std::nullopt : std::optional(kKinds.at(name)));
  const bool real = is_float(c[0].dtype());
  const DType wide = c[0].dtype() == DType::kU64 ? DType::kU64 : DType::kI64;
  const Value x = real ? widen(c[0]) : cast(c[0], wide);
  const Value updates = cast(c[2], x.dtype());
  const Value total = place(x, updates, ReduceKind::kSum);
  const Value count = place(constant_like(x, 1), constant_like(updates, 1), ReduceKind::kSum);
  return cast(real ? total / count : floor_divide(total, count), c[0].dtype());
}

Value scatter_elements(const Call& c) {
  const int axis = axis_of(c.integer("axis", 0), c[0].rank());
  return scattered(c, [&](Value x, Value updates, auto reduction) {
    return put_along(x, axis, c[1], with_shape(c, updates, c[1].shape()), reduction);
  });
}

Value scatter_slices(const Call& c) {
  const std::vector<Value> indices = coordinates(c, 0);
  Shape shape = indices[0].shape();
  shape.insert(shape.end(), c[0].shape().begin() + std::ssize(indices), c[0].shape().end());
  return scattered(c, [&](Value x, Value updates, auto reduction) {
    return put(x, indices, with_shape(c, updates, shape), reduction);
  });
}

Value tensor_scatter(const Call& c) {
  const Value cache = c.ranked(0, 2, kMaxRank);
  const Value update = c.ranked(1, cache.rank(), cache.rank());
  const int axis = axis_of(c.integer("axis", -2), cache.rank());
  Value index = positions(update, axis);
  if (c.has(2)) index = index + along(c[2], 0, cache.rank());
  if (c.choice("mode", {"linear", "circular"}) == "circular") index = remainder(index, c.size(cache.size(axis)));
  return put_along(cache, axis, broadcast_to(index, update.shape()), update, std::nullopt);
}

Results top_k(Call& c) {
  const int axis = axis_of(c.integer("axis", -1), c[0].rank());
  const Dim count = c.draft().sizes(c.scalars(1, "k")).at(0);
  c.require_at_most(0, count, "k is outside the axis");
  c.require_at_most(count, c[0].size(axis), "k is outside the axis");
  const Value order = arg_sort(c[0], axis, c.flag("largest", true), count);
  return {take_along(c[0], axis, order), order};
}

Value one_hot(const Call& c) {
  const int axis = axis_of(c.integer("axis", -1), c[0].rank() + 1);
  const Dim depth = c.draft().sizes(cast(c[1], DType::kI64)).at(0);
  const Value given = unsqueeze(cast(c[0], DType::kI64), axis);
  const Value index = c.opset() < 11 ? given : select(given < 0, given + c.size(depth), given);
  const Value values = c.with_size(c.ranked(2, 1, 1), 0, 2);
  return select(equal(index, along(iota(c.builder(), depth), axis, index.rank())), scalar(slice(values, 0, 1, 1)),
                scalar(slice(values, 0, 0, 1)));
}

Value reverse_sequence(const Call& c) {
  const Value x = c.ranked(0, 2, kMaxRank);
  const int time = axis_of(c.integer("time_axis", 0), 2);
  const int batch = axis_of(c.integer("batch_axis", 1), 2);
  require(batch != time, "its two axes are the same");
  const Value lengths =
      along(checked_index(c.with_size(c.ranked(1, 1, 1), 0, x.size(batch)), x.size(time) + 1), batch, 2);
  const Value at = along(iota(c.builder(), x.size(time)), time, 2);
  const std::array indices{select(at < lengths, lengths - 1 - at, at),
                           along(iota(c.builder(), x.size(batch)), batch, 2)};
  return gather(x, std::array{indices[time], indices[batch]}, false);
}

Value negative_log_likelihood(const Call& c, Value log_probabilities) {
  const Value target = cast(c.ranked(1, log_probabilities.rank() - 1, log_probabilities.rank() - 1), DType::kI64);
  const Value ignored = c.attribute("ignore_index") ? equal(target, c.integer("ignore_index")) : target < target;
  const Value safe = select(ignored, 0, target);
  const Value picked = squeeze(take_along(log_probabilities, 1, unsqueeze(safe, 1)), {1});
  const Value weight = select(ignored, 0, c.has(2) ? take(c.ranked(2, 1, 1), 0, safe) : constant_like(picked, 1));
  const Value loss = select(ignored, 0, -picked * weight);
  const std::string_view reduction = c.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return loss;
  const Axes all = axis_range(0, loss.rank());
  return scalar(reduction == "sum" ? sum(loss, all) : sum(loss, all) / sum(weight, all));
}

}  // namespace

Entries indexing_entries() {
  return {
      {"Gather", kPlain, gather_axis},
      {"GatherElements", kPlain, gather_elements},
      {"GatherND", kPlain, [](Call& c) { return gather(c[0], coordinates(c, c.integer("batch_dims", 0)), true); }},
      {"Scatter", kPlain, scatter_elements},
      {"ScatterElements", kPlain, scatter_elements},
      {"ScatterND", kPlain, scatter_slices},
      {"TensorScatter", kPlain, tensor_scatter},
      {"TopK", kPlain, top_k},
      {"OneHot", kPlain, one_hot},
      {"ReverseSequence", kPlain, reverse_sequence},
      {"NegativeLogLikelihoodLoss", kWide,
       [](Call& c) { return negative_log_likelihood(c, c.ranked(0, 2, kMaxRank)); }},
      {"SoftmaxCrossEntropyLoss", kWide,
       [](Call& c) {
         const Value log_probabilities = precise_log_softmax(c.ranked(0, 2, kMaxRank), 1);
         return Results{negative_log_likelihood(c, log_probabilities), log_probabilities};
       }},
  };
}

}  // namespace fusee::onnx
