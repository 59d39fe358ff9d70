// Asks Python to report each instruction that a frame runs.
#pragma once

#include <nanobind/nanobind.h>

#include <set>

namespace fusee::python {

namespace nb = nanobind;

/// Up to Python 3.11, the thread's trace function gets the reports, as PyTrace_OPCODE.
///
/// From 3.12 on, Python keeps that request in the code object, and withdraws it as soon as a thread with no trace
/// function runs the same code. So there the reports come through sys.monitoring, to `report_instruction`. They are
/// then about every frame that has the code, on any thread, for as long as some InstructionEvents wants them.
class InstructionEvents {
 public:
  InstructionEvents() = default;
  InstructionEvents(const InstructionEvents&) = delete;
  InstructionEvents& operator=(const InstructionEvents&) = delete;
  ~InstructionEvents();

  void ask_for(PyFrameObject* frame);

 private:
  std::set<PyObject*> codes_;
};

}  // namespace fusee::python
