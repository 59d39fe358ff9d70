#pragma once

#include <string>
#include <vector>

#include "python/torch_api.h"

namespace fusee::python {

/// The checks that fusee.jit makes before each replay. It keeps no object of the user's, so the garbage collector sees
/// every reference to those.
class CallReader {
 public:
  /// `stand_in(object)` gives the plain data that stands for any other argument, or raises. `surroundings()` gives a
  /// string for autocast, modes and tracing, and is asked only if one of the `probes` returns something true.
  CallReader(nb::object stand_in, nb::object surroundings, std::vector<nb::object> probes);

  /// Returns the signature as bytes, and the distinct tensors as a list. `known` has the ids of the tensors that the
  /// function can reach by itself.
  nb::tuple read(nb::handle arguments, nb::handle keywords, const nb::dict& known) const;

  /// A tensor's dtype, shape and strides, or None if it has no plain memory on the CPU.
  nb::object layout(nb::handle tensor) const;

  /// A number that changes with the dict, where Python keeps one. Else 0.
  static uint64_t stamp(const nb::dict& dict);

  /// The place of the first item that no longer holds, or -1. An item is a tuple, and `...` matches any value:
  ///   (dict, stamp, key, value, ...)        the whole dict
  ///   (None, dict, key, value)              one key, which is absent if there is no value
  ///   (list, value, value, ...)
  ///   (cell, value)                         or no value, for an empty cell
  ///   (tensor, layout)
  Py_ssize_t first_change(const nb::tuple& watch) const;

 private:
  struct Reading;

  void add(Reading& reading, nb::handle object, int depth) const;
  bool add_tensor(Reading& reading, nb::handle tensor) const;
  bool append_layout(std::string& bytes, nb::handle tensor) const;
  bool holds(std::span<PyObject*> item, std::string& scratch) const;

  TorchApi torch_;
  nb::object stand_in_;
  nb::object surroundings_;
  std::vector<nb::object> probes_;
  nb::object tensor_type_;
  nb::object parameter_type_;
  nb::object is_grad_enabled_;
  nb::object default_dtype_;
  nb::object requires_grad_;
};

}  // namespace fusee::python
