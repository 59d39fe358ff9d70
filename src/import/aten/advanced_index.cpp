#include "import/aten/advanced_index.h"

#include "import/aten/sizes.h"
#include "support/error.h"

namespace fusee::aten {

AdvancedIndex::AdvancedIndex(const Call& c) {
  const std::vector<Value> given = c.optional_tensors("indices");
  for (int axis = 0; axis < std::ssize(given); ++axis) {
    if (!given[axis]) continue;
    require(!is_unsigned(given[axis].dtype()), "the size of the result depends on the values of a mask");
    axes.push_back(axis);
    indices.push_back(given[axis]);
  }
  require(!axes.empty() && std::ssize(given) <= c.tensor(0).rank(), "the indices do not fit the tensor's rank");
  shape = align_together(indices);
}

}  // namespace fusee::aten
