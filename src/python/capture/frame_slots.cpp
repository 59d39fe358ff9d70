#include "python/capture/frame_slots.h"

#define Py_BUILD_CORE  // NOLINT(readability-identifier-naming)
#include <internal/pycore_frame.h>
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe_structs.h>
#endif

namespace fusee::python {

#if PY_VERSION_HEX < 0x030C0000

PyObject* slot_of(PyFrameObject* frame, int index) { return frame->f_frame->localsplus[index]; }
std::optional<int> slots_in_use(PyFrameObject* frame) { return frame->f_frame->stacktop; }
PyObject* function_of(PyFrameObject* frame) { return reinterpret_cast<PyObject*>(frame->f_frame->f_func); }

#elif PY_VERSION_HEX < 0x030E0000

PyObject* slot_of(PyFrameObject* frame, int index) { return frame->f_frame->localsplus[index]; }
std::optional<int> slots_in_use(PyFrameObject* /*frame*/) { return std::nullopt; }
PyObject* function_of(PyFrameObject* frame) { return frame->f_frame->f_funcobj; }

#else

namespace {

/// The low bit marks a borrowed reference, and both low bits a small integer that is no object.
PyObject* untagged(_PyStackRef reference) {
  return (reference.bits & 3) == 3 ? nullptr : reinterpret_cast<PyObject*>(reference.bits & ~uintptr_t{1});
}

}  // namespace

PyObject* slot_of(PyFrameObject* frame, int index) { return untagged(frame->f_frame->localsplus[index]); }
std::optional<int> slots_in_use(PyFrameObject* frame) {
  return static_cast<int>(frame->f_frame->stackpointer - frame->f_frame->localsplus);
}
PyObject* function_of(PyFrameObject* frame) { return untagged(frame->f_frame->f_funcobj); }

#endif

}  // namespace fusee::python
