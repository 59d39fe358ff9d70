#include "import/pt2/statistics.h"

#include <algorithm>

#include "ops/math.h"
#include "ops/norms.h"
#include "ops/reductions.h"

namespace fusee::pt2 {
namespace {

bool is_instance_norm(const Operation& operation) { return operation.target == "aten.instance_norm.default"; }

}  // namespace

bool updates_statistics(const Operation& operation) {
  constexpr size_t kTraining = 5;
  const Argument::List& given = operation.arguments;
  const bool is_norm = operation.target == "aten.batch_norm.default" ||
                       operation.target == "aten.native_batch_norm.default" || is_instance_norm(operation);
  const bool* training = is_norm && given.size() > kMomentum ? std::get_if<bool>(&given[kTraining].value) : nullptr;
  return training && *training && std::ranges::any_of(kStatistics, [&](size_t place) {
           return std::holds_alternative<Argument::Name>(given[place].value);
         });
}

Value updated_statistic(const Operation& operation, size_t place, Value x, Value running, Value momentum) {
  x = ops::widen(x);
  const Dim channels = x.size(1);
  // Instance norm takes the mean of what each member of the batch would leave.
  const Dim members = is_instance_norm(operation) ? x.size(0) : 1;
  const ops::Normalized norm =
      is_instance_norm(operation) ? ops::group_norm(x, channels, {}, 0) : ops::batch_norm(x, {}, 0);
  Dim count = is_instance_norm(operation) ? 1 : x.size(0);
  for (int axis = 2; axis < x.rank(); ++axis) count *= x.size(axis);
  const Value samples = ops::size_as(x.builder(), count, x.dtype());
  const Value each = place == kStatistics[0] ? norm.mean : norm.variance * samples / (samples - 1);
  const Value current = reshape(ops::mean(reshape(each, {members, channels}), {0}), running.shape());
  momentum = cast(momentum, x.dtype());
  return cast(momentum * current + (1 - momentum) * cast(running, x.dtype()), running.dtype());
}

}  // namespace fusee::pt2
