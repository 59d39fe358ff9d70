#include "import/aten/advanced_index.h"

#include "import/aten/sizes.h"
#include "ops/indexing.h"
#include "ops/math.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

/// The length to which the indices that masks stand for broadcast, among themselves and with the other indices.
Dim common_length(std::span<const Value> given, std::span<const Value> positions) {
  for (const Value& index : given) {
    if (index && !is_unsigned(index.dtype()) && index.rank() > 0 && index.size(-1) != 1) return index.size(-1);
  }
  Dim length = positions[0].size(0);
  for (const Value& other : positions.subspan(1)) {
    if (other.size(0) != length) length = max(length, other.size(0)) * min(min(length, other.size(0)), 1);
  }
  return length;
}

/// Whether a mask has one true element, which then stands for `length` many, is known only from its values.
Value broadcast_positions(Value positions, const Dim& length) {
  const Dim count = positions.size(0);
  if (count == length || count.is_constant()) return positions;
  Builder& builder = positions.builder();
  ops::assert_size(builder, max(min(count - length, length - count), min(count - 1, 1 - count)),
                   "the indices cannot be broadcast together");
  return ops::take(positions, 0, minimum(iota(builder, length), size_value(builder, count - 1)));
}

}  // namespace

AdvancedIndex::AdvancedIndex(const Call& c) {
  const Value x = c.tensor(0);
  const std::vector<Value> given = c.optional_tensors("indices");
  std::vector<Value> positions;
  for (const Value& index : given) {
    if (!index || !is_unsigned(index.dtype())) continue;
    require(index.rank() > 0, "a mask has no axes");
    positions.push_back(c.selector().true_positions(index));
  }
  int axis = 0;
  auto next_positions = positions.begin();
  for (const Value& index : given) {
    const bool is_mask = index && is_unsigned(index.dtype());
    require(axis + (is_mask ? index.rank() : 1) <= x.rank(), "the indices do not fit the tensor's rank");
    if (is_mask) {
      const Value rows =
          ops::coordinates(broadcast_positions(*next_positions++, common_length(given, positions)), index.shape());
      for (int own = 0; own < index.rank(); ++own) {
        require_same_size(c.builder(), index.size(own), x.size(axis));
        axes.push_back(axis++);
        indices.push_back(as_vector(slice(rows, 0, own, 1)));
      }
    } else if (index) {
      axes.push_back(axis++);
      indices.push_back(index);
    } else {
      ++axis;
    }
  }
  require(!axes.empty(), "there is no index");
  shape = align_together(indices);
}

}  // namespace fusee::aten
