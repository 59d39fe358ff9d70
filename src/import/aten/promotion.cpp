#include "import/aten/promotion.h"

#include <algorithm>
#include <array>

#include "ops/math.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

int kind_of(DType dtype) {
  if (dtype == DType::kBool) return 0;
  return is_float(dtype) ? 2 : 1;
}

DType number_dtype(const Call& call, Key key) {
  if (call.is<bool>(key)) return DType::kBool;
  return call.is<double>(key) ? call.default_float() : DType::kI64;
}

}  // namespace

DType promote(DType a, DType b) {
  const auto [low, high] = std::minmax(a, b);
  if (low == DType::kU8 && high == DType::kI8) return DType::kI16;
  if (low == DType::kF16 && high == DType::kBF16) return DType::kF32;
  return high;
}

DType common_dtype(const Call& call, std::initializer_list<Key> keys) {
  enum Tier : uint8_t { kWithAxes, kRankZero, kNumber };
  std::array tiers = {DType::kBool, DType::kBool, DType::kBool};
  for (const Key key : keys) {
    if (call.is<Value>(key)) {
      const Value x = call.tensor(key);
      DType& tier = tiers[x.rank() > 0 ? kWithAxes : kRankZero];
      tier = promote(tier, x.dtype());
    } else if (call.has(key)) {
      tiers[kNumber] = promote(tiers[kNumber], number_dtype(call, key));
    }
  }
  return std::ranges::max(tiers, {}, kind_of);  // The first of the highest kind.
}

DType float_dtype(const Call& call, std::initializer_list<Key> keys) {
  const DType dtype = common_dtype(call, keys);
  return is_float(dtype) ? dtype : call.default_float();
}

Value float_tensor(const Call& call, Key key) {
  const Value x = call.tensor(key);
  require(is_float(x.dtype()), "it takes floats, not {}", to_string(x.dtype()));
  return ops::widen(x);
}

Value factor(const Call& call, Key key, int rank) {
  const Value x = call.tensor(key);
  const DType dtype = call.tensor(0).dtype();
  require(x.dtype() == dtype, "the dtypes {} and {} differ", to_string(dtype), to_string(x.dtype()));
  require(x.rank() == rank, "an operand has rank {}, not {}", x.rank(), rank);
  return ops::widen(x);
}

}  // namespace fusee::aten
