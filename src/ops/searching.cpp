#include "ops/searching.h"

#include <bit>

#include "ops/indexing.h"

namespace fusee::ops {
namespace {

Value filled(Builder& builder, const Dim& size, int64_t value) {
  return broadcast_to(constant(builder, DType::kI64, value), {size});
}

Value halved(Value x) { return elementwise(ScalarOp::kShr, x, 1); }

}  // namespace

Value search_sorted(Value sorted, Value values, bool right) {
  constexpr int kMostSteps = 40;  // No axis in memory is longer than 2^40.
  constexpr int kStepsInKernel = 4;
  Builder& builder = values.builder();
  const int last = sorted.rank() - 1;
  const Dim size = sorted.size(last);
  // One more element, which a search that has ended may read.
  sorted = pad_with_zeros(sorted, last, 0, 1);

  // The probes are PyTorch's, which decide the result for a NaN. After s steps the answer has ((size + 1) >> s) + e
  // possible places, where e is 0 or 1. So one integer holds the state: twice the first of those places, plus e.
  const auto step = [&](Value state, Value places) {
    const Value low = halved(state);
    const Value length = places + elementwise(ScalarOp::kAnd, state, 1) - 1;
    const Value middle = low + halved(length);
    const Value element = last == 0 ? take(sorted, 0, middle) : take_along(sorted, last, middle);
    const Value earlier = (right ? element > values : element >= values) | equal(length, 0);
    return select(earlier, low * 2 + halved(length) + 1, (middle + 1) * 2 + halved(length + 1)) - halved(places);
  };
  const int steps = size.is_constant() ? std::bit_width(static_cast<uint64_t>(size.constant())) : kMostSteps;
  Value state = broadcast_to(size_value(builder, 0), values.shape());
  Value places = size_value(builder, size + 1);
  for (int done = 0; done < steps; ++done) {
    // Kernels that are cut here store the least, and are alike.
    if (done > 0 && done % kStepsInKernel == 0) {
      state = stored(state);
      places = stored(places);
    }
    state = step(state, places);
    places = halved(places);
  }
  return halved(state);
}

Value true_positions(Value mask, const Dim& count) {
  Builder& builder = mask.builder();
  mask = reshape(mask, {mask.type().numel()});
  const Value spare = size_value(builder, count);
  const DType counter = provably_le(mask.size(0), INT32_MAX) ? DType::kI32 : DType::kI64;
  const Value seen = cast(scan(ReduceKind::kSum, cast(mask, counter), 0), DType::kI64);
  const Value place = select(mask, minimum(seen - 1, spare), spare);
  return slice(put_slices(filled(builder, count + 1, -1), 0, place, iota(builder, mask.size(0)), {}), 0, 0, count);
}

Value starts_passed(Value starts, const Dim& count) {
  Builder& builder = starts.builder();
  const Value marks = put_slices(filled(builder, count + 1, 0), 0, checked_index(starts, count + 1),
                                 filled(builder, starts.size(0), 1), ReduceKind::kSum);
  return scan(ReduceKind::kSum, slice(marks, 0, 0, count), 0);
}

}  // namespace fusee::ops
