// Parses the indices of `x[i, j]`, for the ops that read or write through them.
#pragma once

#include "import/aten/call.h"

namespace fusee::aten {

/// NumPy's advanced indexing of the first argument, by the list `indices`. A mask stands for the indices of its true
/// elements.
struct AdvancedIndex {
  explicit AdvancedIndex(const Call& c);

  /// The result axis at which the indices' shape starts: the first indexed axis if those are adjacent, and else 0.
  int place() const { return axes.back() - axes.front() + 1 == std::ssize(axes) ? axes.front() : 0; }

  ops::Axes axes;
  std::vector<Value> indices;
  Shape shape;  ///< The shape that the indices broadcast to.
};

}  // namespace fusee::aten
