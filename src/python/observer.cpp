#include "python/observer.h"

#include <nanobind/nanobind.h>

#include <set>

#include "python/gil.h"
#include "tools/report/progress_bar.h"

namespace fusee::python {

namespace nb = nanobind;

void run_signal_handlers() {
  const WithGil acquire;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void measure_interruptibly(const std::function<void(const tune::Observer&)>& measure) {
  report::ProgressBar bar;
  measure([&](double done, std::string_view subject) {
    bar.show(done, subject);
    run_signal_handlers();
  });
}

void log_store_problem(const Compilation& compilation) {
  static std::set<std::string> logged;  // The GIL guards it.
  const std::string problem = compilation.store_problem();
  if (problem.empty() || !logged.insert(problem).second) return;
  log_warning(problem);
}

void log_warning(const std::string& message) {
  const nb::object text = nb::steal(PyUnicode_DecodeFSDefault(message.c_str()));
  nb::module_::import_("logging").attr("getLogger")("fusee").attr("warning")("Fusee: %s", text);
}

}  // namespace fusee::python
