#include "ops/searching.h"

#include <bit>

#include "ops/indexing.h"

namespace fusee::ops {
namespace {

Value filled(Builder& builder, const Dim& size, int64_t value) {
  return broadcast_to(constant(builder, DType::kI64, value), {size});
}

}  // namespace

Value search_sorted(Value sorted, Value values, bool right) {
  constexpr int kMostSteps = 40;  // No axis in memory is longer than 2^40.
  Builder& builder = values.builder();
  const int last = sorted.rank() - 1;
  const Dim size = sorted.size(last);
  // One more element, which a search that has ended may read.
  sorted = pad_with_zeros(sorted, last, 0, 1);

  Value low = broadcast_to(size_value(builder, 0), values.shape());
  Value high = broadcast_to(size_value(builder, size), values.shape());
  const int steps = size.is_constant() ? std::bit_width(static_cast<uint64_t>(size.constant())) : kMostSteps;
  for (int step = 0; step < steps; ++step) {
    const Value middle = elementwise(ScalarOp::kShr, low + high, 1);
    const Value element = last == 0 ? take(sorted, 0, middle) : take_along(sorted, last, middle);
    const Value earlier = right ? element > values : element >= values;
    low = select(earlier, low, minimum(middle + 1, high));
    high = select(earlier, middle, high);
  }
  return low;
}

Value true_positions(Value mask, const Dim& count) {
  Builder& builder = mask.builder();
  mask = reshape(mask, {mask.type().numel()});
  const Value spare = size_value(builder, count);
  const Value place = select(mask, minimum(scan(ReduceKind::kSum, cast(mask, DType::kI64), 0) - 1, spare), spare);
  return slice(put_slices(filled(builder, count + 1, -1), 0, place, iota(builder, mask.size(0)), {}), 0, 0, count);
}

Value starts_passed(Value starts, const Dim& count) {
  Builder& builder = starts.builder();
  const Value marks = put_slices(filled(builder, count + 1, 0), 0, checked_index(starts, count + 1),
                                 filled(builder, starts.size(0), 1), ReduceKind::kSum);
  return scan(ReduceKind::kSum, slice(marks, 0, 0, count), 0);
}

}  // namespace fusee::ops
