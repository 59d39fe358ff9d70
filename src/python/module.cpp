// The bindings of fusee._native. python/fusee/_native.pyi describes them.

#include <nanobind/nanobind.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <exception>
#include <string>

#include "import/aten/importer.h"
#include "python/call_log_bindings.h"
#include "python/compiled_region.h"
#include "python/loaded_model.h"
#include "python/observer.h"
#include "python/onnx_metadata.h"
#include "python/region_builder.h"
#include "python/tool_bindings.h"
#include "runtime/interruption.h"
#include "support/error.h"
#include "support/options.h"

namespace fusee::python {
namespace {

/// Faults raise what eager PyTorch raises. Any other exception is a RuntimeError already.
void bind_errors(nb::module_& module) {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const IndexError& error) {
      PyErr_SetString(PyExc_IndexError, error.what());
    } catch (const ZeroDivisionError& error) {
      PyErr_Format(PyExc_RuntimeError, "ZeroDivisionError: %s", error.what());
    }
  });
  const nb::exception<Unsupported> unsupported(module, "Unsupported", PyExc_RuntimeError);
}

void bind_options(nb::module_& module) {
  nb::class_<Options>(module, "Options")
      .def_prop_ro("verify", [](const Options& options) { return options.verify.value_or(false); })
      .def_prop_ro("freeze", [](const Options& options) { return options.freeze.value_or(false); })
      .def_prop_ro("allow_fallback", [](const Options& options) { return options.fallback == Fallback::kAllow; })
      .def_prop_ro("runs_on_gpu", [](const Options& options) { return options.device == DeviceKind::kCuda; })
      .def_prop_ro("native_cuda", [](const Options& options) { return options.cuda == CudaCompiler::kNative; })
      .def_ro("max_variants", &Options::max_variants)
      .def_ro("dump", &Options::dump)
      .def_ro("trace", &Options::trace);
  module.def("runs_avx2", [] { return host_runs(Isa::kAvx2); });
  module.def("parse_options", [](const std::vector<std::pair<std::string, std::string>>& given) {
    try {
      return parse_options(given);
    } catch (const Error& error) {
      throw nb::value_error(error.what());
    }
  });
}

void bind_shapes(nb::module_& module) {
  nb::enum_<DType> dtypes(module, "DType");
  for (const DType dtype : kDTypes) dtypes.value(std::string(to_string(dtype)).c_str(), dtype);

  const nb::class_<Dim> dim(module, "Dim");
  const auto binary = [&](const char* name, Dim (*function)(const Dim&, const Dim&)) {
    module.def(name, [function](nb::handle a, nb::handle b) {
      try {
        return function(to_dim(a), to_dim(b));
      } catch (const Error& overflow) {
        throw Unsupported(overflow.what());
      }
    });
  };
  binary("dim_add", [](const Dim& a, const Dim& b) { return a + b; });
  binary("dim_mul", [](const Dim& a, const Dim& b) { return a * b; });
  binary("dim_floor_div", floor_div);
  binary("dim_mod", mod);
  binary("dim_min", min);
  binary("dim_max", max);
}

void bind_regions(nb::module_& module) {
  module.def("supported_ops", aten::supported_ops);
  module.def("signature_of", [](const std::string& op) { return aten::signature_of(op); });
  module.def("functional_form", [](const std::string& op) { return aten::functional_form(op); });
  const nb::class_<TensorHandle> tensor_handle(module, "TensorHandle");
  nb::class_<Budget>(module, "Budget").def(nb::init<>());
  nb::class_<RegionBuilder>(module, "RegionBuilder")
      .def(nb::init<bool>())
      .def("read_size", &RegionBuilder::read_size)
      .def("shape", &RegionBuilder::shape)
      .def("assert_size", &RegionBuilder::assert_size)
      .def("integer", &RegionBuilder::integer)
      .def("input", &RegionBuilder::input)
      .def("apply", &RegionBuilder::apply, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg(), nb::arg())
      .def("write", &RegionBuilder::write)
      .def("branch", &RegionBuilder::branch)
      .def("loop", &RegionBuilder::loop)
      .def("output", &RegionBuilder::output)
      .def("free_output", &RegionBuilder::free_output)
      .def("finish", &RegionBuilder::finish)
      .def("output_orders", &RegionBuilder::output_orders)
      .def("overwrite", &RegionBuilder::overwrite)
      .def("compile", &RegionBuilder::compile, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none());
  nb::class_<CompiledRegion>(module, "CompiledRegion", nb::dynamic_attr(), nb::is_weak_referenceable())
      .def("__call__", &CompiledRegion::operator())
      .def("reserve", &CompiledRegion::reserve)
      .def_prop_ro("prepared_count", &CompiledRegion::prepared_count)
      .def_prop_ro("compilation", &CompiledRegion::compilation);
}

}  // namespace
}  // namespace fusee::python

NB_MODULE(_native, module) {
  // Dynamo keeps compiled graphs until the process ends, which is no leak.
  nanobind::set_leak_warnings(false);
  fusee::set_interruption_check(fusee::python::run_signal_handlers);
  fusee::python::bind_errors(module);
  fusee::python::bind_options(module);
  fusee::python::bind_shapes(module);
  fusee::python::bind_regions(module);
  fusee::python::bind_limits(module);
  fusee::python::bind_call_logs(module);
  fusee::python::bind_reports(module);
  fusee::python::bind_trace(module);
  fusee::python::bind_gate(module);
  fusee::python::bind_command(module);
  fusee::python::bind_loaded_model(module);
  fusee::python::bind_onnx_metadata(module);
}
