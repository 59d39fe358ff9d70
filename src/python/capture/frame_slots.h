// Reads the variables and the value stack of a running Python frame. CPython has no public interface for that, so
// frame_slots.cpp is the one file that knows its private layout.
#pragma once

#include <Python.h>

#include <optional>

namespace fusee::python {

/// A frame's slots are its variables, and then its value stack. The reference is borrowed, and null for an empty slot.
PyObject* slot_of(PyFrameObject* frame, int index);

/// The number of slots in use, while a trace function runs. Python 3.12 and 3.13 do not store it.
std::optional<int> slots_in_use(PyFrameObject* frame);

/// The function that the frame runs, as a borrowed reference.
PyObject* function_of(PyFrameObject* frame);

}  // namespace fusee::python
