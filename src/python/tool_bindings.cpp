#include "python/tool_bindings.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <iostream>

#include "cli/command_line.h"
#include "cpu/timing/peak_loops.h"
#include "python/call_log_bindings.h"
#include "python/gil.h"
#include "python/observer.h"
#include "python/timeline.h"
#include "runtime/interruption.h"
#include "runtime/perf_map.h"
#include "support/files.h"
#include "support/fork.h"
#include "support/trace_file.h"
#include "tools/gate/meter.h"
#include "tools/report/page.h"

namespace fusee::python {
namespace {

namespace nb = nanobind;
using Graphs = std::vector<std::shared_ptr<Compilation>>;

/// Calls `work` with a report request for these graphs, without the GIL and interruptibly, and returns its result.
template <class Result, class Work>
Result survey(const Graphs& graphs, const std::string& filter, Work work) {
  try {
    report::compile_filter(filter);
  } catch (const Error& error) {
    throw nb::value_error(error.what());
  }
  Result result;
  {
    const WithoutGil release;
    const ForkDelay delay;
    measure_interruptibly(
        [&](const tune::Observer& observer) { result = work({graphs, filter, &shared_executor(), observer}); });
  }
  for (const std::shared_ptr<Compilation>& graph : graphs) log_store_problem(*graph);
  return result;
}

report::Logs logs_of(const std::vector<LogHandle>& handles) {
  report::Logs logs;
  for (const LogHandle& handle : handles) {
    if (std::ranges::find(logs, handle.log) == logs.end()) logs.push_back(handle.log);
  }
  return logs;
}

/// Calls `work` for each of `count` pieces, on whichever thread is free.
void share_out(int threads, int64_t count, const std::function<void(int64_t)>& work) {
  const WithoutGil release;
  std::atomic<int64_t> next = 0;
  shared_executor().parallel(threads, [&](int, int) {
    for (int64_t piece = next++; piece < count; piece = next++) work(piece);
  });
}

}  // namespace

void bind_limits(nb::module_& module) {
  const auto isa = [] { return Target::of(best_host_isa()).base; };
  module.def("compute_at_peak", [=](int threads, int64_t pieces) {
    constexpr int64_t kRounds = 10'000;
    std::atomic<double> flops = 0;
    share_out(threads, pieces, [&](int64_t) { flops += cpu::compute_at_peak(isa(), kRounds); });
    return flops.load();
  });
  module.def("read_at_peak", [=](int threads, uintptr_t address, int64_t bytes) {
    constexpr int64_t kPiece = int64_t{1} << 20;
    const auto* start = reinterpret_cast<const std::byte*>(address);
    share_out(threads, bytes / kPiece,
              [&](int64_t piece) { cpu::read_at_peak(isa(), start + piece * kPiece, kPiece); });
    return bytes - bytes % kPiece;
  });
}

void bind_reports(nb::module_& module) {
  nb::class_<Compilation>(module, "Compilation").def("wants_tuning", [](Compilation& compilation) {
    return compilation.wants_tuning(hints_of(compilation.program()->symbols));
  });
  nb::class_<report::Listing>(module, "Listing")
      .def_prop_ro("text", [](const report::Listing& listing) { return report::to_text(listing.tables); })
      .def_prop_ro("html", [](const report::Listing& listing) { return report::to_html(listing.tables); })
      .def_ro("json", &report::Listing::json);
  module.def("list_kernels", [](const Graphs& graphs, const std::string& filter, bool all_configs) {
    return survey<report::Listing>(
        graphs, filter, [&](const report::Request& request) { return report::list_kernels(request, all_configs); });
  });
  module.def("list_fusions", [](const Graphs& graphs, const std::string& filter, bool measure) {
    return survey<report::Listing>(
        graphs, filter, [&](const report::Request& request) { return report::list_fusions(request, measure); });
  });
  module.def("list_calls", [](const std::vector<LogHandle>& logs) { return report::list_calls(logs_of(logs)); });
  module.def("list_losses", [](const std::vector<LogHandle>& logs) { return report::list_losses(logs_of(logs)); });
  module.def("make_page", [](const Graphs& graphs, std::string title, std::vector<std::string> notes,
                             std::vector<std::pair<std::string, std::string>> fallbacks,
                             std::vector<trace::Event> spans, const std::vector<LogHandle>& logs,
                             const std::vector<std::optional<LogHandle>>& callers, bool all_configs) {
    report::Subject subject{std::move(title), std::move(notes), std::move(fallbacks), std::move(spans), logs_of(logs)};
    for (const std::optional<LogHandle>& caller : callers)
      subject.callers.push_back(caller ? logs_of({*caller})[0] : nullptr);
    const auto page = survey<std::string>(
        graphs, "", [&](const report::Request& request) { return report::make_page(request, subject, all_configs); });
    return nb::bytes(page.data(), page.size());
  });
}

void bind_trace(nb::module_& module) {
  nb::enum_<trace::Kind>(module, "Kind")
      .value("stage", trace::Kind::kStage)
      .value("torch", trace::Kind::kTorch)
      .value("op", trace::Kind::kOp)
      .value("pause", trace::Kind::kPause);
  nb::class_<trace::Span>(module, "Span")
      .def(nb::init<std::string_view, trace::Kind>(), nb::arg(), nb::arg() = trace::Kind::kStage)
      .def("next", &trace::Span::next, nb::arg(), nb::arg() = trace::Kind::kStage)
      .def("describe", [](trace::Span& span, std::string_view detail) { span.describe("{}", detail); })
      .def("close", &trace::Span::close)
      .def("__enter__", [](nb::object span) { return span; })
      .def("__exit__", [](trace::Span& span, const nb::args& /*exception*/) { span.close(); });
  nb::class_<trace::Event>(module, "Event")
      .def_ro("name", &trace::Event::name)
      .def_ro("start_ns", &trace::Event::start_ns)
      .def_ro("duration_ns", &trace::Event::duration_ns)
      .def_ro("thread", &trace::Event::thread);
  nb::class_<ScopedTimeline>(module, "Timeline")
      .def(nb::init<>())
      .def(
          "__enter__",
          [](ScopedTimeline& self) -> ScopedTimeline& {
            self.listening.emplace(trace::Listeners{self.timeline});
            return self;
          },
          nb::rv_policy::none)
      .def("__exit__", [](ScopedTimeline& self, const nb::args& /*exception*/) { self.listening.reset(); })
      .def("enclose", [](ScopedTimeline& self, std::string_view name) { self.timeline->enclose(name); })
      .def("events", [](const ScopedTimeline& self) { return self.timeline->events(); })
      .def("append_to", [](ScopedTimeline& self, const std::string& path) {
        const std::vector<trace::Event> events = self.timeline->events(self.written);
        self.written += events.size();
        trace::append_to_file(path, events);
      });
  module.def("write_file", [](const nb::bytes& path, const nb::bytes& content) {
    const std::string name(path.c_str(), path.size());
    const std::string_view bytes(content.c_str(), content.size());
    const WithoutGil release;
    write_file(name, bytes);
  });
  module.def("start_trace_file", trace::start_file);
  module.def("enable_perf_map", enable_perf_map);
}

void bind_gate(nb::module_& module) {
  nb::class_<gate::Meter>(module, "Meter")
      .def("__init__", [](gate::Meter* meter, const std::string& counter,
                          const std::string& folder) { new (meter) gate::Meter(gate::make_counter(counter, folder)); })
      .def("start", &gate::Meter::start)
      .def("stop",
           [](gate::Meter& meter, const std::string& python) { return gate::write_results(meter.stop(python)); });
}

void bind_command(nb::module_& module) {
  module.def("run_command", [](const std::vector<nb::bytes>& words) {
    std::vector<const char*> arguments;
    arguments.reserve(words.size());
    for (const nb::bytes& word : words) arguments.push_back(word.c_str());
    set_interruption_check(nullptr);  // The command handles signals itself.
    const WithoutGil release;
    return cli::execute(arguments, std::cout, std::cerr);
  });
}

}  // namespace fusee::python
