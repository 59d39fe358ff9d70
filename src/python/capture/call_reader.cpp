#include "python/capture/call_reader.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

namespace fusee::python {
namespace {

constexpr int kDeepest = 64;

template <class T>
void append(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));  // NOLINT(bugprone-sizeof-expression)
}

void append(std::string& bytes, char kind, auto value) {
  bytes += kind;
  append(bytes, value);
}

/// Appends an object that the signature holds by value, such as a number or string. Returns false for any other.
bool append_constant(std::string& bytes, PyObject* object) {
  if (object == Py_None || object == Py_Ellipsis || PyBool_Check(object)) {
    append(bytes, 'c', object);
  } else if (PyFloat_CheckExact(object)) {
    append(bytes, 'f', PyFloat_AS_DOUBLE(object));
  } else if (PyLong_CheckExact(object)) {
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow != 0) return false;
    append(bytes, 'i', value);
  } else if (PyUnicode_CheckExact(object)) {
    const Py_ssize_t size = PyUnicode_GET_LENGTH(object) * PyUnicode_KIND(object);
    append(bytes, static_cast<char>('0' + PyUnicode_KIND(object)), size);
    bytes.append(static_cast<const char*>(PyUnicode_DATA(object)), size);
  } else {
    return false;
  }
  return true;
}

}  // namespace

struct CallReader::Reading {
  const nb::dict& known;
  nb::handle counters;
  std::string bytes;
  nb::list tensors;
  nb::list objects;
  std::unordered_map<PyObject*, size_t> places;  ///< In `objects`.

  void add_identity_if_known(PyObject* object) {
    if (PyDict_GetItem(known.ptr(), nb::int_(reinterpret_cast<uintptr_t>(object)).ptr()) != nullptr) {
      append(bytes, 'k', object);
    }
  }

  /// Lists an object and returns true, or else appends a reference to its earlier occurrence.
  bool add_if_new(nb::handle object) {
    const auto [place, is_new] = places.try_emplace(object.ptr(), places.size());
    if (is_new) {
      objects.append(object);
    } else {
      append(bytes, 'r', place->second);
    }
    return is_new;
  }

  bool is_counter(nb::handle name, nb::handle value) const {
    return PyLong_CheckExact(value.ptr()) && PyUnicode_CheckExact(name.ptr()) &&
           PySet_Contains(counters.ptr(), name.ptr()) == 1;
  }
};

CallReader::CallReader(nb::object plain_classes, nb::object summarise, nb::object surroundings,
                       std::vector<nb::object> probes)
    : plain_classes_(std::move(plain_classes)),
      summarise_(std::move(summarise)),
      surroundings_(std::move(surroundings)),
      probes_(std::move(probes)) {
  const nb::module_ torch = nb::module_::import_("torch");
  tensor_type_ = torch.attr("Tensor");
  parameter_type_ = torch.attr("nn").attr("Parameter");
  dtype_type_ = torch.attr("dtype");
  device_type_ = torch.attr("device");
  is_grad_enabled_ = torch.attr("is_grad_enabled");
  default_dtype_ = torch.attr("get_default_dtype");
  requires_grad_ = nb::str("requires_grad");
}

nb::tuple CallReader::read(nb::handle arguments, nb::handle keywords, const nb::dict& known,
                           nb::handle counters) const {
  if (!PyTuple_CheckExact(arguments.ptr()) || !PyDict_CheckExact(keywords.ptr()) || !PyAnySet_Check(counters.ptr())) {
    throw nb::type_error("a call is read from a tuple, a dict and a set");
  }
  Reading reading{known, counters};
  reading.bytes.reserve(256);
  append(reading.bytes, is_grad_enabled_().ptr() == Py_True ? 'g' : 'n', default_dtype_().ptr());
  if (std::ranges::any_of(probes_, [](const nb::object& probe) { return PyObject_IsTrue(probe().ptr()) != 0; })) {
    add(reading, surroundings_(), 0);
  }
  add_items(reading, arguments, 0);
  add_dict(reading, keywords, 0, false);
  return nb::make_tuple(nb::bytes(reading.bytes.data(), reading.bytes.size()), reading.tensors, reading.objects);
}

void CallReader::add(Reading& reading, nb::handle object, int depth) const {
  PyObject* const raw = object.ptr();
  if (depth > kDeepest) {
    PyErr_SetString(PyExc_RecursionError, "an argument is nested too deeply");
    throw nb::python_error();
  }
  if (append_constant(reading.bytes, raw)) return;
  if (object.type().is(dtype_type_) || object.type().is(device_type_)) {
    reading.bytes += 'p';
    append_constant(reading.bytes, nb::repr(object).ptr());
    return;
  }
  reading.add_identity_if_known(raw);
  if (add_tensor(reading, object, depth)) return;
  if (!PyTuple_CheckExact(raw) && !reading.add_if_new(object)) return;
  if (PyTuple_CheckExact(raw) || PyList_CheckExact(raw)) {
    add_items(reading, object, depth);
  } else if (PyDict_CheckExact(raw)) {
    add_dict(reading, object, depth, false);
  } else if (nb::cast<bool>(plain_classes_[object.type()])) {
    append(reading.bytes, 'O', Py_TYPE(raw));
    const nb::object attributes = nb::steal(PyObject_GenericGetDict(raw, nullptr));
    if (!attributes.is_valid()) throw nb::python_error();
    if (!PyDict_CheckExact(attributes.ptr())) return add(reading, attributes, depth + 1);
    reading.add_identity_if_known(attributes.ptr());
    if (reading.add_if_new(attributes)) add_dict(reading, attributes, depth, true);
  } else {
    reading.bytes += 'o';
    add(reading, summarise_(object), depth + 1);
  }
}

void CallReader::add_items(Reading& reading, nb::handle sequence, int depth) const {
  PyObject* const raw = sequence.ptr();
  append(reading.bytes, PyTuple_CheckExact(raw) ? 't' : 'l', PySequence_Fast_GET_SIZE(raw));
  // `summarise` runs Python, during which another thread may change a list.
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(raw); ++i) {
    add(reading, nb::borrow(PySequence_Fast_GET_ITEM(raw, i)), depth + 1);
  }
}

void CallReader::add_dict(Reading& reading, nb::handle dict, int depth, bool has_attributes) const {
  append(reading.bytes, 'd', PyDict_GET_SIZE(dict.ptr()));
  for (const auto [borrowed_key, borrowed_value] : nb::borrow<nb::dict>(dict)) {
    const nb::object key = nb::borrow(borrowed_key);
    const nb::object value = nb::borrow(borrowed_value);
    add(reading, key, depth + 1);
    if (has_attributes && reading.is_counter(key, value)) {
      reading.bytes += '#';
    } else {
      add(reading, value, depth + 1);
    }
  }
}

bool CallReader::add_tensor(Reading& reading, nb::handle tensor, int depth) const {
  if (!tensor.type().is(tensor_type_) && !tensor.type().is(parameter_type_)) return false;
  if (!append_layout(reading.bytes, tensor)) return false;
  const std::span<PyObject*> seen = items_of(reading.tensors.ptr());
  const auto place = std::ranges::find(seen, tensor.ptr()) - seen.begin();
  append(reading.bytes, tensor.type().is(parameter_type_) ? 'P' : 'T', place);
  const bool is_new = place == std::ssize(seen);
  if (is_new) reading.tensors.append(tensor);
  reading.bytes += nb::getattr(tensor, requires_grad_).ptr() == Py_True ? 'g' : 'n';
  // Asking for `__dict__` would make one for each new tensor.
  PyObject* const attributes = *_PyObject_GetDictPtr(tensor.ptr());
  if (is_new && attributes != nullptr && PyDict_GET_SIZE(attributes) != 0) {
    reading.bytes += 'a';
    add(reading, nb::borrow(attributes), depth + 1);
  }
  return true;
}

bool CallReader::append_layout(std::string& bytes, nb::handle tensor) const {
  const bool is_plain = tensor.type().is(tensor_type_) || tensor.type().is(parameter_type_);
  if (!is_plain && !torch_.is_tensor(tensor)) return false;
  BorrowedTensor lent;
  try {
    lent = torch_.borrow(tensor);
  } catch (const nb::python_error&) {
    return false;
  }
  const bool is_empty = std::ranges::find(lent.shape, 0) != lent.shape.end();
  // A subclass that wraps other tensors has no memory of its own.
  if (!lent.on_cpu || !lent.dtype || (is_plain && lent.data == nullptr && !is_empty)) return false;
  append(bytes, 'T', *lent.dtype);
  append(bytes, lent.shape.size());
  for (const std::span<const int64_t> sizes : {lent.shape, lent.strides}) {
    bytes.append(reinterpret_cast<const char*>(sizes.data()), sizes.size_bytes());
  }
  return true;
}

nb::object CallReader::layout(nb::handle tensor) const {
  std::string bytes;
  if (!append_layout(bytes, tensor)) return nb::none();
  return nb::bytes(bytes.data(), bytes.size());
}

}  // namespace fusee::python
