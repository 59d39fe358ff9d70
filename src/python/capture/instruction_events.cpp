#include "python/capture/instruction_events.h"

#include <map>
#include <stdexcept>

#include "python/capture/instruction_tracer.h"

namespace fusee::python {
namespace {

// The GIL guards these.
/// How many InstructionEvents want each code object. It holds a reference to each.
std::map<PyObject*, int> requests;
int tool_id = -1;

PyObject* report(PyObject* /*self*/, PyObject* const* /*arguments*/, Py_ssize_t /*count*/) {
  return report_instruction(PyEval_GetFrame()) ? Py_NewRef(Py_None) : nullptr;
}

void register_tool(nb::handle monitoring) {
  static PyMethodDef method{"report", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(report)),
                            METH_FASTCALL, nullptr};
  for (const int id : {4, 3}) {  // The others are meant for debuggers, coverage, profilers and optimisers.
    if (!monitoring.attr("get_tool")(id).is_none()) continue;
    monitoring.attr("use_tool_id")(id, "fusee");
    monitoring.attr("register_callback")(id, monitoring.attr("events").attr("INSTRUCTION"),
                                         nb::steal(PyCFunction_New(&method, nullptr)));
    tool_id = id;
    return;
  }
  throw std::runtime_error("other tools hold the identifiers 3 and 4 of sys.monitoring");
}

void set_reporting(nb::handle code, bool is_on) {
  const nb::handle monitoring = PySys_GetObject("monitoring");
  if (tool_id < 0) register_tool(monitoring);
  const nb::object events = monitoring.attr("events").attr(is_on ? "INSTRUCTION" : "NO_EVENTS");
  monitoring.attr("set_local_events")(tool_id, code, events);
}

}  // namespace

InstructionEvents::~InstructionEvents() {
  const nb::error_scope keeps_the_exception;
  for (PyObject* const code : codes_) {
    if (--requests[code] > 0) continue;
    requests.erase(code);
    try {
      set_reporting(nb::steal(code), false);
    } catch (...) {  // NOLINT(bugprone-empty-catch): the reports go on, and the tracer ignores them.
    }
  }
}

void InstructionEvents::ask_for(PyFrameObject* frame) {
  if constexpr (PY_VERSION_HEX < 0x030C0000) {
    nb::setattr(reinterpret_cast<PyObject*>(frame), "f_trace_opcodes", Py_True);
  } else {
    const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
    if (codes_.contains(code.ptr())) return;
    set_reporting(code, true);
    codes_.insert(code.ptr());
    if (requests[code.ptr()]++ == 0) code.inc_ref();
  }
}

}  // namespace fusee::python
