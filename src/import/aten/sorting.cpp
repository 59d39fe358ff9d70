// Equal elements keep their order, which PyTorch promises only for a stable sort.
#include "import/aten/sizes.h"
#include "import/aten/table.h"
#include "ops/indexing.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

/// The first `count` values and their indices, or all of them.
Values in_order(const Call& c, bool descending, const std::optional<Dim>& count) {
  const Value x = with_an_axis(c.tensor(0));
  const int axis = c.axis("dim", c.tensor(0).rank());
  Value order = ops::arg_sort(x.dtype() == DType::kBool ? cast(x, DType::kU8) : x, axis, descending);
  if (count) {
    require(!provably_le(x.size(axis) + 1, *count), "k is larger than the axis");
    order = slice(order, axis, 0, *count);
  }
  const Shape shape = c.tensor(0).rank() == 0 ? Shape() : order.shape();
  return {reshape(ops::take_along(x, axis, order), shape), reshape(order, shape)};
}

Values sort(const Call& c) { return in_order(c, c.flag("descending"), std::nullopt); }
Value arg_sort(const Call& c) { return sort(c)[1]; }

Values top_k(const Call& c) {
  require(c.tensor(0).dtype() != DType::kBool, "it does not take bools");
  return in_order(c, c.flag("largest"), c.size("k"));
}

constexpr Entry kEntries[] = {
    {"sort", "self, dim=-1, descending=False", sort},
    {"sort.stable", "self, stable, dim=-1, descending=False", sort},
    {"argsort", "self, dim=-1, descending=False", arg_sort},
    {"argsort.stable", "self, stable, dim=-1, descending=False", arg_sort},
    {"topk", "self, k, dim=-1, largest=True, sorted=True", top_k},
};

}  // namespace

std::span<const Entry> sorting_entries() { return kEntries; }

}  // namespace fusee::aten
