// Ops that find, count or group positions.
#include "ops/searching.h"

#include "import/aten/promotion.h"
#include "import/aten/sizes.h"
#include "import/aten/table.h"
#include "ops/indexing.h"
#include "ops/math.h"
#include "ops/reductions.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

using enum ReduceKind;

Value search(const Call& c, Key sequence) {
  const DType dtype = common_dtype(c, {sequence, "self"});
  Value sorted = cast(c.tensor(sequence), dtype);
  Value values = c.is<Value>("self") ? cast(c.tensor("self"), dtype) : c.operand("self", dtype);
  require(dtype != DType::kBool && (sorted.rank() == 1 || (sorted.rank() > 1 && sorted.rank() == values.rank())),
          "the sequence does not fit the values");
  const int last = sorted.rank() - 1;
  if (last > 0) {
    Shape shape = sorted.shape();
    shape[last] = values.size(last);
    values = conform(values, shape);
  }
  if (c.has("sorter")) sorted = ops::take_along(sorted, last, conform(c.tensor("sorter"), sorted.shape()));
  const std::string_view side = c.text("side");
  require(side.empty() || side == "right" || (side == "left" && !c.flag("right")), "the side cannot be '{}'", side);
  const Value places = ops::search_sorted(sorted, values, c.flag("right") || side == "right");
  return cast(places, c.flag("out_int32") ? DType::kI32 : DType::kI64);
}

Value nonzero_static(const Call& c) {
  const Value x = c.tensor(0);
  const Value found = ops::true_positions(cast(x, DType::kBool), c.size("size"));
  return transpose(select(found < 0, c.operand("fill_value", DType::kI64), ops::coordinates(found, x.shape())), 0, 1);
}

Value histogram(const Call& c) {
  const Value x = as_vector(c.tensor(0));
  const Dim bins = c.size("bins");
  require(x.dtype() == DType::kF32 || x.dtype() == DType::kF64, "it takes f32 and f64");
  require(provably_le(1, bins) && c.number("min") <= c.number("max"), "it has no bins, or a reversed range");
  const bool from_data = c.number("min") == c.number("max") && x.size(0) != 0;
  Value low = c.operand("min", x.dtype());
  Value high = c.operand("max", x.dtype());
  if (from_data) {
    const Value has_any = size_value(c.builder(), x.size(0)) > 0;
    low = select(has_any, ops::amin(x, {0}), low);
    high = select(has_any, ops::amax(x, {0}), high);
  }
  const Value margin = cast(equal(low, high), x.dtype());
  low = ops::checked(low - margin, (abs(low) <= ops::largest_finite(x.dtype())) & ~ops::is_inf(high));
  high = high + margin;
  const Value inside = (x >= low) & (x <= high);
  const Value place = cast((x - low) * ops::size_as(c.builder(), bins, x.dtype()) / (high - low), DType::kI64);
  const Value bin = select(inside, minimum(place, size_value(c.builder(), bins - 1)), 0);
  const Value zeros = broadcast_to(size_value(c.builder(), 0), {bins});
  return cast(ops::put_slices(zeros, 0, bin, cast(inside, DType::kI64), kSum), x.dtype());
}

/// The bags of embedding_bag, in the modes sum and mean.
struct Bags {
  Bags(const Call& c, const Dim& bags) : indices(cast(c.tensor("indices"), DType::kI64)), count(bags) {
    require(c.integer("mode") != 2, "it takes each bag's maximum");
    require(indices.rank() == 1 && c.tensor("offsets").rank() == 1 && provably_le(1, count), "it has no bags");
    const Value offsets = cast(c.tensor("offsets"), DType::kI64);
    const Value passed = ops::starts_passed(offsets, indices.size(0));
    const Value spare = size_value(c.builder(), count);
    bag_of_index = ops::checked(passed - 1, passed > 0);
    // The last offset may end the last bag early.
    counted = not_equal(indices, c.operand("padding_idx", DType::kI64)) & (bag_of_index < spare);
    bag_of_index = minimum(bag_of_index, spare - 1);
    sizes = total(cast(counted, DType::kI64));
  }

  Value total(Value rows) const {
    Shape shape = rows.shape();
    shape[0] = count;
    return ops::put_slices(broadcast_to(constant(rows.builder(), rows.dtype(), 0), shape), 0, bag_of_index, rows, kSum);
  }

  /// Each index's row, times its weight; zeros for padding.
  Value weighted(const Call& c, Value rows) const {
    if (c.has("per_sample_weights"))
      rows = rows * ops::unsqueeze(conform(float_tensor(c, "per_sample_weights"), indices.shape()), 1);
    return select(ops::unsqueeze(counted, 1), rows, 0);
  }

  Value averaged(const Call& c, Value sums) const {
    return c.integer("mode") == 1 ? sums / ops::unsqueeze(cast(maximum(sizes, 1), sums.dtype()), 1) : sums;
  }

  Value indices;
  Dim count;
  Value bag_of_index;
  Value counted;
  Value sizes;
};

/// Returns the output, each index's bag, the bags' sizes, and a result that only the mode max uses. PyTorch omits those
/// that its gradient will not read by giving them other shapes; these are filled with zeros.
Values embedding_bag(const Call& c) {
  const Bags bags(c, c.tensor("offsets").type().numel() - (c.flag("include_last_offset") ? 1 : 0));
  const Value sums = bags.total(bags.weighted(c, ops::take(factor(c, 0, 2), 0, bags.indices)));
  Values results{cast(bags.averaged(c, sums), c.tensor(0).dtype()), bags.bag_of_index, bags.sizes,
                 constant_like(bags.sizes, 0)};
  for (size_t i = 1; i < results.size() && c.result(i); ++i) {
    const Type& type = *c.result(i);
    const bool needed = type.shape == results[i].shape();
    results[i] = cast(needed ? results[i] : broadcast_to(size_value(c.builder(), 0), type.shape), type.dtype);
  }
  return results;
}

/// The padding index may be None, or count from the end.
Values embedding_bag_with_padding(const Call& c) {
  constexpr int kPadding = 8;
  Argument::List arguments;
  for (int i = 0; i < kPadding; ++i) arguments.push_back(c.argument(i));
  if (c.has(kPadding)) arguments.push_back({wrap_index(c.size(kPadding), c.tensor("weight").size(0))});
  return forward(c, "_embedding_bag", std::move(arguments));
}

Value embedding_bag_gradient(const Call& c) {
  require(!c.flag("sparse") && !c.flag("scale_grad_by_freq"), "it is sparse, or scaled by frequency");
  const Value gradient = factor(c, 0, 2);
  const Bags bags(c, gradient.size(0));
  const Value rows = bags.weighted(c, ops::take(bags.averaged(c, gradient), 0, bags.bag_of_index));
  const Value zeros = broadcast_to(constant(c.builder(), rows.dtype(), 0), {c.size("num_weights"), rows.size(1)});
  return cast(ops::put_slices(zeros, 0, bags.indices, rows, kSum), c.tensor(0).dtype());
}

constexpr Entry kEntries[] = {
    {"searchsorted.Tensor, searchsorted.Scalar",
     "sorted_sequence, self, out_int32=False, right=False, side=None, sorter=None",
     [](const Call& c) { return search(c, "sorted_sequence"); }},
    {"bucketize.Tensor, bucketize.Scalar", "self, boundaries, out_int32=False, right=False",
     [](const Call& c) { return search(c, "boundaries"); }},
    {"nonzero_static", "self, size, fill_value=-1", nonzero_static},
    {"histc", "self, bins=100, min=0, max=0", histogram},
    {"_embedding_bag, _embedding_bag_forward_only",
     "weight, indices, offsets, scale_grad_by_freq=False, mode=0, sparse=False, per_sample_weights=None, "
     "include_last_offset=False, padding_idx=-1",
     embedding_bag},
    {"embedding_bag.padding_idx",
     "weight, indices, offsets, scale_grad_by_freq, mode, sparse, per_sample_weights, include_last_offset, padding_idx",
     embedding_bag_with_padding},
    {"_embedding_bag_backward",
     "grad, indices, offsets, offset2bag, bag_size, maximum_indices, num_weights, scale_grad_by_freq, mode, sparse, "
     "per_sample_weights, padding_idx=-1",
     embedding_bag_gradient},
};

}  // namespace

std::span<const Entry> searching_entries() { return kEntries; }

}  // namespace fusee::aten
