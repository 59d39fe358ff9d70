#pragma once

#include "import/aten/call.h"

namespace fusee::aten {

/// NumPy's advanced indexing of the first argument, by the list `indices` of integer tensors.
struct AdvancedIndex {
  explicit AdvancedIndex(const Call& c);

  /// The indices' shape replaces the indexed axes if they are neighbours, or else comes first.
  int place() const { return axes.back() - axes.front() + 1 == std::ssize(axes) ? axes.front() : 0; }

  ops::Axes axes;
  std::vector<Value> indices;
  Shape shape;  ///< That they broadcast to.
};

}  // namespace fusee::aten
