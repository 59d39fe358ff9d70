#include "cpu/cost_model.h"

#include <algorithm>

#include "shape/integer.h"

namespace fusee::cpu {

int64_t CostModel::hinted(const Dim& size) const { return std::max<int64_t>(size.evaluate(hints), 1); }

bool CostModel::is_typical(const Dim& rows) const {
  constexpr int64_t kSeveralTiles = 24;
  return rows.is_constant() || hinted(rows) >= kSeveralTiles;
}

int64_t CostModel::planned(const Dim& rows) const {
  constexpr int64_t kLeastSymbolicRows = 48;
  return std::max(hinted(rows), rows.is_constant() ? 1 : kLeastSymbolicRows);
}

Dim CostModel::multiply_adds(const Dim& count, DType dtype) const {
  return floor_div(count, 2 * target.vector_bytes / size_of(dtype));
}

std::vector<int64_t> CostModel::nearby_blocks(int64_t block, const Dim& extent, int64_t unit) const {
  const int64_t units = ceil_quotient(hinted(extent), unit);
  const int64_t parts = ceil_quotient(units, ceil_quotient(block, unit));
  std::vector<int64_t> sizes;
  for (const int64_t count : {parts / 2, parts * 2, parts * 2 / 3, parts * 3 / 2}) {
    if (count < 1 || count == parts) continue;
    const int64_t size = ceil_quotient(units, count) * unit;
    if (extent.is_constant() || size > block) sizes.push_back(size);
  }
  return sizes;
}

int64_t even_part(int64_t count, int64_t limit, int64_t unit) {
  const int64_t units = ceil_quotient(count, unit);
  return ceil_quotient(units, ceil_quotient(units, std::max<int64_t>(limit / unit, 1))) * unit;
}

int natural_lanes(const Formula& formula, const Target& target) {
  const bool doubles = std::ranges::any_of(formula.exprs, [](const Expr& expr) { return expr.dtype == DType::kF64; });
  return target.vector_bytes / (doubles ? 8 : 4);
}

}  // namespace fusee::cpu
