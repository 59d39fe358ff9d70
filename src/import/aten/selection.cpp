// Ops whose result's size comes from data.
#include "ops/selection.h"

#include <array>

#include "import/aten/sizes.h"
#include "import/aten/table.h"
#include "ops/indexing.h"
#include "ops/math.h"
#include "ops/reductions.h"
#include "ops/searching.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

/// The value of an integer of rank 0, as a size.
Dim size_of(const Call& c, Value count, int64_t hint) {
  const auto read = [&](const Values& operands) {
    return Values{iota(operands[0].builder(), ops::read_sizes(operands, std::array{hint})[0])};
  };
  return c.selector().select({count}, read)[0].size(0);
}

int64_t typical_length(Value x) { return x.type().numel().evaluate(hints_of(x.builder().symbols())); }

/// The indices of the nonzero elements, with one row for each axis.
Value true_coordinates(const Call& c) {
  return ops::coordinates(c.selector().true_positions(c.tensor(0)), c.tensor(0).shape());
}

Values nonzero_by_axis(const Call& c) {
  const Value x = with_an_axis(c.tensor(0));
  const Value rows = ops::coordinates(c.selector().true_positions(x), x.shape());
  Values results;
  for (int axis = 0; axis < x.rank(); ++axis) results.push_back(as_vector(slice(rows, 0, axis, 1)));
  return results;
}

Value masked_select(const Call& c) {
  require(c.tensor("mask").dtype() == DType::kBool, "the mask is not a bool");
  std::array both{c.tensor(0), c.tensor("mask")};
  const Shape shape = align_together(both);
  return ops::take(as_vector(broadcast_to(both[0], shape)), 0,
                   c.selector().true_positions(broadcast_to(both[1], shape)));
}

/// Each index of `repeats`, as often as its element says.
Value repeated_positions(const Call& c, Value repeats) {
  require(repeats.rank() == 1 && is_integer(repeats.dtype()), "the repeats are no vector of integers");
  repeats = cast(repeats, DType::kI64);
  const Value total = ops::sum(ops::checked(repeats, repeats >= 0), {0});
  const Dim size = c.has("output_size") ? c.size("output_size") : size_of(c, total, typical_length(repeats));
  const Value valid = equal(total, size_value(c.builder(), size));
  return ops::starts_passed(scan(ReduceKind::kSum, ops::checked(repeats, valid), 0), size);
}

Value repeat_slices(const Call& c) {
  const Value x = c.has("dim") ? with_an_axis(c.tensor(0)) : as_vector(c.tensor(0));
  const int axis = c.has("dim") ? c.axis("dim", x.rank()) : 0;
  return ops::take(x, axis, repeated_positions(c, expand(c.tensor("repeats"), {x.size(axis)})));
}

/// The distinct elements, always sorted, as eager has them on a CPU. The other two results are empty unless asked for.
Values unique(const Call& c) {
  const Value x = as_vector(c.tensor(0));
  const Values found = c.selector().select({x}, [](const Values& elements) {
    const ops::Distinct distinct = ops::distinct_rows(elements[0], {.joins_nans = false});
    return Values{distinct.firsts, distinct.inverse, distinct.counts};
  });
  const Value none = iota(c.builder(), 0);
  return {ops::take(x, 0, found[0]), c.flag("return_inverse") ? reshape(found[1], c.tensor(0).shape()) : none,
          c.flag("return_counts") ? found[2] : none};
}

Value bin_counts(const Call& c) {
  require(c.tensor(0).rank() == 1 && is_integer(c.tensor(0).dtype()), "it takes a vector of integers");
  require(provably_le(0, c.size("minlength")), "minlength may be negative");
  Value x = cast(c.tensor(0), DType::kI64);
  x = ops::checked(x, x >= 0);
  const Value least = reshape(size_value(c.builder(), c.size("minlength")), {1});
  const Dim bins = size_of(c, ops::amax(concat(std::array{x + 1, least}, 0), {0}), typical_length(x));
  Value weights = constant_like(x, 1);
  if (c.has("weights")) {
    weights = conform(c.tensor("weights"), x.shape());
    if (weights.dtype() != DType::kF32) weights = cast(weights, DType::kF64);
  }
  const Value zeros = broadcast_to(constant(c.builder(), weights.dtype(), 0), {bins});
  return ops::put_slices(zeros, 0, x, weights, ReduceKind::kSum);
}

Value suppress_overlaps(const Call& c) {
  const Value scores = ops::widen(c.tensor("scores"));
  require(scores.rank() == 1, "the scores are no vector");
  const Value boxes = ops::unsqueeze(conform(ops::widen(c.tensor("dets")), {scores.size(0), 4}), 0);
  const Values operands{boxes, reshape(scores, {1, 1, scores.size(0)}), c.operand("iou_threshold", DType::kF64)};
  const Value rows = c.selector().select(operands, [](const Values& x) {
    const ops::Suppression limits{size_value(x[0].builder(), INT64_MAX), x[2]};
    return Values{ops::suppress_overlaps(slice(x[0], 2, 0, 2), slice(x[0], 2, 2, 2), x[1], limits)};
  })[0];
  return stored(as_vector(slice(rows, 1, 2, 1)));
}

constexpr Entry kEntries[] = {
    {"nonzero, argwhere", "self", [](const Call& c) { return transpose(true_coordinates(c), 0, 1); }},
    {"nonzero_numpy", "self", nonzero_by_axis},
    {"where", "condition", nonzero_by_axis},
    {"masked_select", "self, mask", masked_select},
    {"repeat_interleave.Tensor", "repeats, output_size=None",
     [](const Call& c) { return cast(repeated_positions(c, c.tensor(0)), c.tensor(0).dtype()); }},
    {"repeat_interleave.self_Tensor", "self, repeats, dim=None, output_size=None", repeat_slices},
    {"_unique2", "self, sorted=True, return_inverse=False, return_counts=False", unique},
    {"bincount", "self, weights=None, minlength=0", bin_counts},
    {"torchvision.nms.default", "dets, scores, iou_threshold", suppress_overlaps},
};

}  // namespace

std::span<const Entry> selection_entries() { return kEntries; }

}  // namespace fusee::aten
