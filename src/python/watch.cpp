#include "python/watch.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace fusee::python {
namespace {

/// How far ahead of the check its subject is prefetched. The kernels of the last call have evicted them all.
constexpr size_t kPrefetchDistance = 12;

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

/// A number that changes with the dict, where Python keeps one. Else 0.
uint64_t stamp_of([[maybe_unused]] PyObject* dict) {
#if PY_VERSION_HEX < 0x030C0000
  return reinterpret_cast<PyDictObject*>(dict)->ma_version_tag;
#else
  return 0;
#endif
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
    Item& item = items_.emplace_back(Item{nb::cast<Check>(nb::handle(parts[0])), parts[1], parts.subspan(2)});
    if (item.kind == Check::kDescriptor) item.descriptor = item.rest.front();
    if (!item.rest.empty()) item.value = item.rest.back();
  }
}

bool Watch::has_entries(PyObject* dict, std::span<PyObject*> size_and_entries) const {
  PyObject* const size = size_and_entries[0];
  if (size != Py_None && PyLong_AsSsize_t(size) != PyDict_GET_SIZE(dict)) return false;
  for (size_t i = 1; i < size_and_entries.size(); i += 2) {
    PyObject* const value = PyDict_GetItem(dict, size_and_entries[i]);
    if (!matches(value != nullptr ? value : absent_.ptr(), size_and_entries[i + 1])) return false;
  }
  return true;
}

/// Takes over `result`, which is null after an error.
bool Watch::gives(PyObject* result, PyObject* expected) const {
  if (result != nullptr) return matches(nb::steal(result).ptr(), expected);
  if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
  PyErr_Clear();
  return expected == absent_.ptr();
}

bool Watch::holds(Item& item, std::string& scratch) const {
  PyObject* const subject = item.subject;
  switch (item.kind) {
    case Check::kEntries:
    case Check::kWholeDict: {
      const uint64_t stamp = stamp_of(subject);
      if (stamp != 0 && stamp == item.stamp) return true;
      if (!(item.kind == Check::kEntries ? has_entries(subject, item.rest) : is_whole_dict(subject, item.rest))) {
        return false;
      }
      item.stamp = stamp;
      return true;
    }
    case Check::kDescriptor:
      return gives(Py_TYPE(item.descriptor)->tp_descr_get(item.descriptor, subject, nullptr), item.value);
    case Check::kCall: return gives(PyObject_Call(subject, item.rest[0], nullptr), item.value);
    case Check::kLayout:
      scratch.clear();
      return reader_.append_layout(scratch, subject) &&
             scratch == std::string_view(PyBytes_AS_STRING(item.value), PyBytes_GET_SIZE(item.value));
  }
  return false;
}

bool Watch::holds() {
  std::string scratch;
  scratch.reserve(128);
  for (size_t i = 0; i < items_.size(); ++i) {
    if (i + kPrefetchDistance < items_.size()) __builtin_prefetch(items_[i + kPrefetchDistance].subject);
    if (!holds(items_[i], scratch)) return false;
  }
  return true;
}

std::vector<size_t> Watch::failures() {
  std::string scratch;
  std::vector<size_t> places;
  for (size_t i = 0; i < items_.size(); ++i) {
    if (!holds(items_[i], scratch)) places.push_back(i);
  }
  return places;
}

int Watch::traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (nb::inst_ready(self)) Py_VISIT(nb::inst_ptr<Watch>(self)->checks_.ptr());
  return 0;
}

}  // namespace fusee::python
