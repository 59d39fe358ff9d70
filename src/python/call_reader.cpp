#include "python/call_reader.h"

#include <algorithm>
#include <bit>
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

std::span<PyObject*> items_of(PyObject* sequence) {
  return {PySequence_Fast_ITEMS(sequence), static_cast<size_t>(PySequence_Fast_GET_SIZE(sequence))};
}

uint64_t bits_of(PyObject* number) { return std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(number)); }

bool matches(PyObject* actual, PyObject* expected) {
  if (actual == expected || expected == Py_Ellipsis) return true;
  if (actual == nullptr || expected == nullptr || Py_TYPE(actual) != Py_TYPE(expected)) return false;
  if (PyFloat_CheckExact(actual)) return bits_of(actual) == bits_of(expected);
  return (PyLong_CheckExact(actual) || PyUnicode_CheckExact(actual)) &&
         PyObject_RichCompareBool(actual, expected, Py_EQ) == 1;
}

uint64_t stamp_of([[maybe_unused]] PyObject* dict) {
#if PY_VERSION_HEX < 0x030C0000
  return reinterpret_cast<PyDictObject*>(dict)->ma_version_tag;
#else
  return 0;
#endif
}

bool has_entries(PyObject* dict, std::span<PyObject*> entries) {
  if (2 * PyDict_GET_SIZE(dict) != std::ssize(entries)) return false;
  Py_ssize_t place = 0;
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (size_t i = 0; i < entries.size(); i += 2) {
    if (PyDict_Next(dict, &place, &key, &value) == 0) return false;
    if (!matches(key, entries[i]) || !matches(value, entries[i + 1])) return false;
  }
  return true;
}

/// Whether it is one that the signature holds by value.
bool append_constant(std::string& bytes, PyObject* object) {
  if (object == Py_None || object == Py_Ellipsis || PyBool_Check(object)) {
    append(bytes, 'c', object);
  } else if (PyFloat_CheckExact(object)) {
    append(bytes, 'f', bits_of(object));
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
  bool with_gradients = false;
  std::string bytes;
  nb::list tensors;
};

CallReader::CallReader(nb::object stand_in, nb::object surroundings, std::vector<nb::object> probes)
    : stand_in_(std::move(stand_in)), surroundings_(std::move(surroundings)), probes_(std::move(probes)) {
  const nb::module_ torch = nb::module_::import_("torch");
  tensor_type_ = torch.attr("Tensor");
  parameter_type_ = torch.attr("nn").attr("Parameter");
  is_grad_enabled_ = torch.attr("is_grad_enabled");
  default_dtype_ = torch.attr("get_default_dtype");
  requires_grad_ = nb::str("requires_grad");
}

nb::tuple CallReader::read(nb::handle arguments, nb::handle keywords, const nb::dict& known) const {
  Reading reading{known, is_grad_enabled_().ptr() == Py_True};
  reading.bytes.reserve(256);
  append(reading.bytes, reading.with_gradients ? 'g' : 'n', default_dtype_().ptr());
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
  if (add_tensor(reading, object) || append_constant(reading.bytes, raw)) return;
  if (PyTuple_CheckExact(raw) || PyList_CheckExact(raw)) {
    append(reading.bytes, PyTuple_CheckExact(raw) ? 't' : 'l', PySequence_Fast_GET_SIZE(raw));
    // The stand-in runs Python, during which another thread may change a list.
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
    add(reading, stand_in_(object), depth + 1);
  }
}

bool CallReader::add_tensor(Reading& reading, nb::handle tensor) const {
  if (!append_layout(reading.bytes, tensor)) return false;
  const std::span<PyObject*> seen = items_of(reading.tensors.ptr());
  const auto place = std::ranges::find(seen, tensor.ptr()) - seen.begin();
  append(reading.bytes, place);
  if (place == std::ssize(seen)) reading.tensors.append(tensor);
  if (reading.with_gradients) reading.bytes += nb::getattr(tensor, requires_grad_).ptr() == Py_True ? 'g' : 'n';
  if (PyDict_GetItem(reading.known.ptr(), nb::int_(reinterpret_cast<uintptr_t>(tensor.ptr())).ptr()) != nullptr) {
    append(reading.bytes, 'k', tensor.ptr());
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

uint64_t CallReader::stamp(const nb::dict& dict) { return stamp_of(dict.ptr()); }

bool CallReader::holds(std::span<PyObject*> item, std::string& scratch) const {
  PyObject* const subject = item[0];
  const std::span<PyObject*> rest = item.subspan(1);
  if (PyDict_Check(subject)) {
    const uint64_t now = stamp_of(subject);
    return (now != 0 && now == PyLong_AsSize_t(rest[0])) || has_entries(subject, rest.subspan(1));
  }
  if (PyList_Check(subject)) return std::ranges::equal(items_of(subject), rest, matches);
  if (PyCell_Check(subject)) return matches(PyCell_GET(subject), rest.empty() ? nullptr : rest[0]);
  if (subject == Py_None) return matches(PyDict_GetItem(rest[0], rest[1]), rest.size() > 2 ? rest[2] : nullptr);
  scratch.clear();
  return append_layout(scratch, subject) &&
         scratch == std::string_view(PyBytes_AS_STRING(rest[0]), PyBytes_GET_SIZE(rest[0]));
}

Py_ssize_t CallReader::first_change(const nb::tuple& watch) const {
  std::string scratch;
  scratch.reserve(128);
  const std::span<PyObject*> items = items_of(watch.ptr());
  const auto changed = std::ranges::find_if(items, [&](PyObject* item) { return !holds(items_of(item), scratch); });
  return changed == items.end() ? -1 : changed - items.begin();
}

}  // namespace fusee::python
