// What a compiled model says of the tensors that can last from call to call.
#pragma once

#include <string>

#include "shape/dim.h"

namespace fusee {

/// An output that is an input with more rows, as a key-value cache is. The program takes the two as one array, whose
/// `axis` has room for the rows, and writes only the new ones. The room after the input's rows must hold zeros.
struct Append {
  int input = 0;  ///< Among the caller's inputs.
  int output = 0;
  int axis = 0;
  Dim input_length;
  Dim output_length;
  /// The symbol for the size of `axis` in memory, which is at least the output's length. Appends of equal lengths share
  /// one. These symbols come after the model's own.
  int capacity = 0;
};

/// A tensor that the model itself updates, as a module does its buffers.
struct UpdatedBuffer {
  int input = 0;  ///< Among the caller's inputs.
  int output = 0;
  std::string initial;  ///< Its elements, or nothing if all are zero.
};

}  // namespace fusee
