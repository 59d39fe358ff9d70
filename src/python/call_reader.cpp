#include "python/call_reader.h"

#include <algorithm>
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
  std::string bytes;
  nb::list tensors;
};

CallReader::CallReader(nb::object summarise, nb::object surroundings, std::vector<nb::object> probes)
    : summarise_(std::move(summarise)), surroundings_(std::move(surroundings)), probes_(std::move(probes)) {
  const nb::module_ torch = nb::module_::import_("torch");
  tensor_type_ = torch.attr("Tensor");
  parameter_type_ = torch.attr("nn").attr("Parameter");
  is_grad_enabled_ = torch.attr("is_grad_enabled");
  default_dtype_ = torch.attr("get_default_dtype");
  requires_grad_ = nb::str("requires_grad");
}

nb::tuple CallReader::read(nb::handle arguments, nb::handle keywords, const nb::dict& known) const {
  Reading reading{known};
  reading.bytes.reserve(256);
  append(reading.bytes, is_grad_enabled_().ptr() == Py_True ? 'g' : 'n', default_dtype_().ptr());
  if (std::ranges::any_of(probes_, [](const nb::object& probe) { return PyObject_IsTrue(probe().ptr()) != 0; })) {
    add(reading, surroundings_(), 0);
  }
  add(reading, arguments, 0);
  add(reading, keywords, 0);
  return nb::make_tuple(nb::bytes(reading.bytes.data(), reading.bytes.size()), reading.tensors);
}

void CallReader::add(Reading& reading, nb::handle object, int depth) const {
  PyObject* const raw = object.ptr();
  if (depth > kDeepest) {
    PyErr_SetString(PyExc_RecursionError, "an argument is nested too deeply");
    throw nb::python_error();
  }
  if (append_constant(reading.bytes, raw)) return;
  if (depth > 0 && PyDict_GetItem(reading.known.ptr(), nb::int_(reinterpret_cast<uintptr_t>(raw)).ptr()) != nullptr) {
    append(reading.bytes, 'k', raw);
  }
  if (add_tensor(reading, object, depth)) return;
  if (PyTuple_CheckExact(raw) || PyList_CheckExact(raw)) {
    append(reading.bytes, PyTuple_CheckExact(raw) ? 't' : 'l', PySequence_Fast_GET_SIZE(raw));
    // `summarise` runs Python, during which another thread may change a list.
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(raw); ++i) {
      add(reading, nb::borrow(PySequence_Fast_GET_ITEM(raw, i)), depth + 1);
    }
  } else if (PyDict_CheckExact(raw)) {
    append(reading.bytes, 'd', PyDict_GET_SIZE(raw));
    for (const auto [key, value] : nb::borrow<nb::dict>(object)) {
      const nb::object held = nb::borrow(value);
      add(reading, nb::borrow(key), depth + 1);
      add(reading, held, depth + 1);
    }
  } else {
    reading.bytes += 'o';
    add(reading, summarise_(object), depth + 1);
  }
}

bool CallReader::add_tensor(Reading& reading, nb::handle tensor, int depth) const {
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
  if (!tensor.type().is(tensor_type_) && !tensor.type().is(parameter_type_)) return false;
  BorrowedTensor lent;
  try {
    lent = torch_.borrow(tensor);
  } catch (const nb::python_error&) {
    return false;
  }
  const bool is_empty = std::ranges::find(lent.shape, 0) != lent.shape.end();
  if (!lent.on_cpu || !lent.dtype || (lent.data == nullptr && !is_empty)) return false;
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
