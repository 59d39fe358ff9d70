#include "python/capture/watch.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <string_view>
#include <utility>

namespace fusee::python {
namespace {

bool matches(PyObject* actual, PyObject* expected) {
  if (actual == expected) return true;
  if (Py_TYPE(actual) != Py_TYPE(expected)) return false;
  if (PyFloat_CheckExact(actual)) {
    return std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(actual)) == std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(expected));
  }
  if (PyTuple_CheckExact(actual)) return std::ranges::equal(items_of(actual), items_of(expected), matches);
  return (PyLong_CheckExact(actual) || PyUnicode_CheckExact(actual) || PyBytes_CheckExact(actual)) &&
         PyObject_RichCompareBool(actual, expected, Py_EQ) == 1;
}

uint64_t word_at(const void* address) {
  uint64_t word = 0;
  std::memcpy(&word, address, sizeof(word));
  return word;
}

/// The address of the dict's version tag, which changes with the dict. Null from Python 3.12 on.
const void* version_of([[maybe_unused]] PyObject* dict) {
#if PY_VERSION_HEX < 0x030C0000
  return &reinterpret_cast<PyDictObject*>(dict)->ma_version_tag;
#else
  return nullptr;
#endif
}

/// The address of the field that a common descriptor reads in `object`. Null for any other descriptor.
const void* field_of(PyObject* object, PyObject* descriptor) {
  const std::string_view name = PyUnicode_AsUTF8(PyDescr_NAME(descriptor));
  if (name == "__class__") return &object->ob_type;
  if (PyType_Check(object)) return name == "__mro__" ? &reinterpret_cast<PyTypeObject*>(object)->tp_mro : nullptr;
  if (name == "__dict__") return _PyObject_GetDictPtr(object);
  if (PyCell_Check(object)) return &reinterpret_cast<PyCellObject*>(object)->ob_ref;
  if (!PyFunction_Check(object)) return nullptr;
  const auto* const function = reinterpret_cast<PyFunctionObject*>(object);
  if (name == "__code__") return &function->func_code;
  if (name == "__defaults__") return &function->func_defaults;
  return name == "__kwdefaults__" ? &function->func_kwdefaults : nullptr;
}

/// Prefetches the native object behind each tensor, which the last call's kernels have evicted from the cache. It
/// assumes that the first field after the Python header points to that object, but only speed depends on this.
void prefetch_descriptions(std::span<PyObject* const> tensors) {
  constexpr int kLines = 3;
  for (PyObject* const tensor : tensors) {
    const char* const description = std::bit_cast<const char*>(word_at(tensor + 1));
    for (int line = 0; line < kLines; ++line) __builtin_prefetch(description + 64 * line, 0, 2);
  }
}

bool is_whole_dict(PyObject* dict, std::span<PyObject*> entries) {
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

}  // namespace

Watch::Watch(const CallReader& reader, nb::tuple checks, nb::handle absent)
    : reader_(reader), checks_(std::move(checks)), absent_(nb::borrow(absent)) {
  items_.reserve(checks_.size());
  for (const nb::handle check : checks_) {
    const std::span<PyObject*> parts = items_of(nb::cast<nb::tuple>(check).ptr());
    items_.push_back({nb::cast<Check>(nb::handle(parts[0])), parts[1], parts.subspan(2)});
    if (items_.back().kind == Check::kLayout) tensors_.push_back(parts[1]);
  }
  shortcuts_.resize(items_.size());
}

bool Watch::Shortcut::holds() const { return word != nullptr && word_at(word) == value; }

bool Watch::has_entries(PyObject* dict, std::span<PyObject*> size_and_entries) const {
  PyObject* const size = size_and_entries[0];
  if (size != Py_None && PyLong_AsSsize_t(size) != PyDict_GET_SIZE(dict)) return false;
  for (size_t i = 1; i < size_and_entries.size(); i += 2) {
    PyObject* const value = PyDict_GetItem(dict, size_and_entries[i]);
    if (!matches(value != nullptr ? value : absent_.ptr(), size_and_entries[i + 1])) return false;
  }
  return true;
}

/// Whether a call's `result` matches. It steals that reference, which is null after an error.
bool Watch::gives(PyObject* result, PyObject* expected) const {
  if (result != nullptr) return matches(nb::steal(result).ptr(), expected);
  if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
  PyErr_Clear();
  return expected == absent_.ptr();
}

bool Watch::check(size_t place, std::string& scratch) {
  const auto [kind, subject, rest] = items_[place];
  switch (kind) {
    case Check::kEntries:
    case Check::kWholeDict: {
      const void* const version = version_of(subject);
      const Shortcut shortcut{version, version != nullptr ? word_at(version) : 0};
      if (!(kind == Check::kEntries ? has_entries(subject, rest) : is_whole_dict(subject, rest))) return false;
      shortcuts_[place] = shortcut;
      return true;
    }
    case Check::kDescriptor: {
      if (!gives(Py_TYPE(rest[0])->tp_descr_get(rest[0], subject, nullptr), rest[1])) return false;
      // A shortcut needs the expected object itself. One that is only equal could be freed, and its address reused.
      const void* const field = field_of(subject, rest[0]);
      if (field != nullptr && (word_at(field) == 0 || word_at(field) == std::bit_cast<uint64_t>(rest[1]))) {
        shortcuts_[place] = {field, word_at(field)};
      }
      return true;
    }
    case Check::kCall: return gives(PyObject_Call(subject, rest[0], nullptr), rest[1]);
    case Check::kLayout:
      scratch.clear();
      return reader_.append_layout(scratch, subject) &&
             scratch == std::string_view(PyBytes_AS_STRING(rest[0]), PyBytes_GET_SIZE(rest[0]));
  }
  return false;
}

bool Watch::holds() {
  prefetch_descriptions(tensors_);
  std::string scratch;
  scratch.reserve(128);
  for (size_t i = 0; i < items_.size(); ++i) {
    if (!shortcuts_[i].holds() && !check(i, scratch)) return false;
  }
  return true;
}

std::vector<size_t> Watch::failures() {
  std::string scratch;
  std::vector<size_t> places;
  for (size_t i = 0; i < items_.size(); ++i) {
    if (!check(i, scratch)) places.push_back(i);
  }
  return places;
}

int Watch::traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (nb::inst_ready(self)) Py_VISIT(nb::inst_ptr<Watch>(self)->checks_.ptr());
  return 0;
}

}  // namespace fusee::python
