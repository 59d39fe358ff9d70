// Tracks the tensors that were traced as copies, but that eager makes views at other sizes.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "import/aten/aliases.h"

namespace fusee::pt2 {

/// Tracing takes each size that varies to be at least 2. Where `reshape` or `contiguous` then made a copy, a size of 1
/// can make it a view. That matters only if one of the two tensors is written, and the other is read afterwards.
///
/// Each Id here names the tensor that owns the memory.
class PossibleViews {
 public:
  using Id = aten::Aliases::Id;

  /// Records that `copy` may alias `source`. `shape` is the shape of the op's operand.
  void add(Id source, Id copy, const Shape& shape);
  void note_write(Id written);
  /// The sizes that must not be 1 for this tensor's values to be right.
  Shape deciding_sizes(Id read) const;

 private:
  /// Tensors that might all share one memory.
  struct Family {
    std::vector<Id> members;
    Shape sizes;
  };

  std::vector<Family> families_;
  std::map<Id, size_t> family_of_;
  std::set<Id> in_doubt_;
};

}  // namespace fusee::pt2
