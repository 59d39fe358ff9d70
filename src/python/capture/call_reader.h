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
  /// `plain_classes[type]` tells whether the `__dict__` of a type's instances holds all their state, and must keep the
  /// type alive. `summarise(object)` gives plain data for any other argument that is not a tensor, constant, tuple,
  /// list or dict, or raises. `surroundings()` gives a string for autocast, modes and tracing, and is called only if
  /// one of the `probes` returns something true.
  CallReader(nb::object plain_classes, nb::object summarise, nb::object surroundings, std::vector<nb::object> probes);

  /// Returns the signature as bytes, a list of the distinct tensors, and a list of the other distinct objects, except
  /// constants and tuples. Calls with the same signature have corresponding items at the same places of those lists.
  ///
  /// `known` has the ids of the objects that the function can reach through its own state. For those, the signature
  /// includes their identity. It leaves out the value of an integer attribute whose name is in the set `counters`.
  nb::tuple read(nb::handle arguments, nb::handle keywords, const nb::dict& known, nb::handle counters) const;

  /// A tensor's dtype, shape and strides, or None unless it is on the CPU, and has plain memory or is a subclass.
  nb::object layout(nb::handle tensor) const;
  /// Appends the same layout to `bytes`. Returns false if the tensor has none.
  bool append_layout(std::string& bytes, nb::handle tensor) const;

 private:
  struct Reading;

  void add(Reading& reading, nb::handle object, int depth) const;
  void add_items(Reading& reading, nb::handle sequence, int depth) const;
  void add_dict(Reading& reading, nb::handle dict, int depth, bool has_attributes) const;
  bool add_tensor(Reading& reading, nb::handle tensor, int depth) const;

  TorchApi torch_;
  nb::object plain_classes_;
  nb::object summarise_;
  nb::object surroundings_;
  std::vector<nb::object> probes_;
  nb::object tensor_type_;
  nb::object parameter_type_;
  nb::object dtype_type_;
  nb::object device_type_;
  nb::object is_grad_enabled_;
  nb::object default_dtype_;
  nb::object requires_grad_;
};

}  // namespace fusee::python
