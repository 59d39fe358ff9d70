// Reads the signature of a call of fusee.jit, which is the key of its recordings. It runs before every replay.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "python/torch_api.h"

namespace fusee::python {

/// The items of a list or tuple.
inline std::span<PyObject*> items_of(PyObject* sequence) {
  return {PySequence_Fast_ITEMS(sequence), static_cast<size_t>(PySequence_Fast_GET_SIZE(sequence))};
}

/// Encodes as bytes all the properties of a call's arguments, and of PyTorch's modes, that select a recording.
class CallReader {
 public:
  /// `summarise(object)` gives plain data for an argument that is not a tensor, constant, tuple, list or dict, or
  /// raises. `surroundings()` gives a string for autocast, modes and tracing, and is called only if one of the `probes`
  /// returns something true.
  CallReader(nb::object summarise, nb::object surroundings, std::vector<nb::object> probes);

  /// Returns the signature as bytes, and the distinct tensors as a list. `known` has the ids of the objects that the
  /// function can reach through its own state. For those, the signature includes their identity.
  nb::tuple read(nb::handle arguments, nb::handle keywords, const nb::dict& known) const;

  /// A tensor's dtype, shape and strides, or None if it has no plain memory on the CPU.
  nb::object layout(nb::handle tensor) const;
  /// Appends the same layout to `bytes`. Returns false if the tensor has none.
  bool append_layout(std::string& bytes, nb::handle tensor) const;

 private:
  struct Reading;

  void add(Reading& reading, nb::handle object, int depth) const;
  bool add_tensor(Reading& reading, nb::handle tensor, int depth) const;

  TorchApi torch_;
  nb::object summarise_;
  nb::object surroundings_;
  std::vector<nb::object> probes_;
  nb::object tensor_type_;
  nb::object parameter_type_;
  nb::object is_grad_enabled_;
  nb::object default_dtype_;
  nb::object requires_grad_;
};

}  // namespace fusee::python
