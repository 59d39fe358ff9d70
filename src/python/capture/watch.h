// Tells quickly whether the Python state that a recording of fusee.jit has read is still the same.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "python/capture/call_reader.h"

namespace fusee::python {

/// What a check is, and the items that follow the kind in its tuple.
enum class Check : uint8_t {
  kEntries,     ///< `dict, size, key, value, ...`: these keys have these values. A size of None is not compared.
  kWholeDict,   ///< `dict, key, value, ...`: it has just these entries, in this order.
  kDescriptor,  ///< `object, descriptor, value`: the native descriptor gives this value for the object.
  kCall,        ///< `function, arguments, value`: the call gives this value.
  kLayout,      ///< `tensor, layout`: as `CallReader::layout` gives it.
};

/// A list of checks on Python objects. Values match if they are the same object, or equal numbers, strings or bytes of
/// one type, or tuples of such.
class Watch {
 public:
  /// Each item of `checks` is a tuple that starts with a Check. `absent` is the value of a missing key, and of a read
  /// that raises an Exception.
  Watch(const CallReader& reader, nb::tuple checks, nb::handle absent);

  bool holds();
  /// The indices of the checks that fail.
  std::vector<size_t> failures();

  /// For the garbage collector.
  static int traverse(PyObject* self, visitproc visit, void* arg);

 private:
  /// All the references are borrowed from `checks_`.
  struct Item {
    Check kind;
    PyObject* subject;
    std::span<PyObject*> rest;
  };

  /// A check surely holds while this word of memory has this value. Most need no more than that one load.
  struct Shortcut {
    const void* word = nullptr;
    uint64_t value = 0;

    bool holds() const;
  };

  /// Runs one check in full, and renews its shortcut.
  bool check(size_t place, std::string& scratch);
  bool has_entries(PyObject* dict, std::span<PyObject*> size_and_entries) const;
  bool gives(PyObject* result, PyObject* expected) const;

  const CallReader& reader_;
  nb::tuple checks_;
  nb::object absent_;
  std::vector<Item> items_;
  std::vector<Shortcut> shortcuts_;  ///< One for each item.
  std::vector<PyObject*> tensors_;
};

}  // namespace fusee::python
