// The bindings of fusee._native. python/fusee/_native.pyi describes them.

#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <exception>
#include <optional>
#include <string>

#include "import/aten/importer.h"
#include "python/compiled_region.h"
#include "python/observer.h"
#include "python/region_builder.h"
#include "support/error.h"
#include "support/options.h"
#include "support/trace.h"
#include "tools/report/listing.h"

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
      .def_prop_ro("freeze", [](const Options& options) { return options.freeze.value_or(false); })
      .def_prop_ro("allow_fallback", [](const Options& options) { return options.fallback == Fallback::kAllow; })
      .def_ro("dump", &Options::dump);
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
  const nb::class_<Value> value(module, "Value");
  nb::class_<Budget>(module, "Budget").def(nb::init<>());
  nb::class_<RegionBuilder>(module, "RegionBuilder")
      .def(nb::init<>())
      .def("integer", &RegionBuilder::integer)
      .def("input", &RegionBuilder::input)
      .def("apply", &RegionBuilder::apply)
      .def("output", &RegionBuilder::output)
      .def("finish", &RegionBuilder::finish)
      .def("compile", &RegionBuilder::compile);
  nb::class_<CompiledRegion>(module, "CompiledRegion", nb::dynamic_attr(), nb::is_weak_referenceable())
      .def("__call__", &CompiledRegion::operator())
      .def_prop_ro("prepared_count", &CompiledRegion::prepared_count)
      .def_prop_ro("compilation", &CompiledRegion::compilation);
}

void bind_reports(nb::module_& module) {
  const nb::class_<Compilation> compilation(module, "Compilation");
  nb::class_<report::Listing>(module, "Listing")
      .def_prop_ro("text", [](const report::Listing& listing) { return report::to_text(listing.tables); })
      .def_prop_ro("html", [](const report::Listing& listing) { return report::to_html(listing.tables); })
      .def_ro("json", &report::Listing::json);
  const auto lister = [&](const char* name, report::Listing (*list)(const report::Request&, bool)) {
    module.def(name,
               [list](const std::vector<std::shared_ptr<Compilation>>& graphs, const std::string& filter, bool all) {
                 try {
                   report::compile_filter(filter);
                 } catch (const Error& error) {
                   throw nb::value_error(error.what());
                 }
                 report::Listing listing;
                 measure_interruptibly([&](const tune::Observer& observer) {
                   listing = list({graphs, filter, &shared_executor(), observer}, all);
                 });
                 for (const std::shared_ptr<Compilation>& graph : graphs) log_store_problem(*graph);
                 return listing;
               });
  };
  lister("list_kernels", report::list_kernels);
  lister("list_fusions", report::list_fusions);
}

/// A trace::Span for a `with` block.
struct ScopedSpan {
  explicit ScopedSpan(std::string span_name) : name(std::move(span_name)) {}

  std::string name;
  std::optional<trace::Span> open;
};

void bind_trace(nb::module_& module) {
  nb::class_<ScopedSpan>(module, "Span")
      .def(nb::init<std::string>())
      .def("__enter__", [](ScopedSpan& span) { span.open.emplace(span.name); })
      .def("__exit__", [](ScopedSpan& span, const nb::args& /*exception*/) { span.open.reset(); });
  nb::class_<trace::Event>(module, "Event")
      .def_ro("name", &trace::Event::name)
      .def_ro("start_ns", &trace::Event::start_ns)
      .def_ro("duration_ns", &trace::Event::duration_ns)
      .def_ro("thread", &trace::Event::thread);
  module.def("start_trace", trace::start);
  module.def("stop_trace", trace::stop);
}

}  // namespace
}  // namespace fusee::python

NB_MODULE(_native, module) {
  // Dynamo keeps compiled graphs until the process ends, which is no leak.
  nanobind::set_leak_warnings(false);
  fusee::python::bind_errors(module);
  fusee::python::bind_options(module);
  fusee::python::bind_shapes(module);
  fusee::python::bind_regions(module);
  fusee::python::bind_reports(module);
  fusee::python::bind_trace(module);
}
