// The bindings of fusee._capture, which python/fusee/_capture.pyi describes. This is the part of fusee.jit that reads
// CPython's private structures, so it is built for each release of Python, while fusee._native keeps to the stable ABI.

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "python/capture/call_reader.h"
#include "python/capture/instruction_tracer.h"
#include "python/capture/watch.h"

namespace fusee::python {
namespace {

void bind_watch(nb::module_& module) {
  nb::enum_<Check>(module, "Check")
      .value("entries", Check::kEntries)
      .value("whole_dict", Check::kWholeDict)
      .value("descriptor", Check::kDescriptor)
      .value("call", Check::kCall)
      .value("layout", Check::kLayout);
  static const std::array<PyType_Slot, 2> kSlots = {{{Py_tp_traverse, reinterpret_cast<void*>(Watch::traverse)}, {}}};
  nb::class_<Watch>(module, "Watch", nb::type_slots(kSlots.data()))
      .def(nb::init<const CallReader&, nb::tuple, nb::handle>(), nb::keep_alive<1, 2>())
      .def("holds", &Watch::holds)
      .def("failures", &Watch::failures);
}

void bind_tracer(nb::module_& module) {
  nb::enum_<Visibility>(module, "Visibility")
      .value("traced", Visibility::kTraced)
      .value("hidden", Visibility::kHidden)
      .value("transparent", Visibility::kTransparent)
      .value("hidden_until_transparent", Visibility::kHiddenUntilTransparent);
  nb::enum_<Operands>(module, "Operands")
      .value("none", Operands::kNone)
      .value("stack", Operands::kStack)
      .value("attribute", Operands::kAttribute)
      .value("global_", Operands::kGlobal)
      .value("cell", Operands::kCell)
      .value("keyword_names", Operands::kKeywordNames)
      .value("call", Operands::kCall)
      .value("keyword_call", Operands::kKeywordCall);
  nb::class_<TracerSettings>(module, "InstructionTracer")
      .def(nb::init<std::vector<OperandLayout>, std::vector<nb::object>, nb::object, nb::object>())
      .def("run", &trace_instructions);
  module.def("is_tracing_instructions", &is_tracing_instructions);
  module.def("call_untraced", &call_untraced);
}

void bind_reader(nb::module_& module) {
  nb::class_<CallReader>(module, "CallReader")
      .def(nb::init<nb::object, nb::object, nb::object, std::vector<nb::object>>())
      .def("read", &CallReader::read)
      .def("layout", &CallReader::layout);
}

}  // namespace
}  // namespace fusee::python

NB_MODULE(_capture, module) {
  nanobind::set_leak_warnings(false);  // A jitted function may well live until the process ends.
  fusee::python::bind_reader(module);
  fusee::python::bind_watch(module);
  fusee::python::bind_tracer(module);
}
