#include "python/call_log_bindings.h"

#include <nanobind/stl/string.h>

namespace fusee::python {
namespace {

namespace nb = nanobind;

/// A file's name need not be UTF-8.
std::string bytes_of(const nb::str& text) {
  const nb::bytes bytes(text.attr("encode")("utf-8", "replace"));
  return {bytes.c_str(), bytes.size()};
}

calls::Cause cause_of(const nb::str& part, const nb::str& text, const nb::str& remedy) {
  return {bytes_of(part), bytes_of(text), bytes_of(remedy)};
}

/// All the logs that Python has made, oldest first. The GIL guards the list.
std::vector<std::weak_ptr<calls::Log>> all_logs;

void remember(const std::shared_ptr<calls::Log>& log) {
  if (all_logs.size() == all_logs.capacity()) std::erase_if(all_logs, [](const auto& old) { return old.expired(); });
  all_logs.push_back(log);
}

}  // namespace

void bind_call_logs(nb::module_& module) {
  nb::class_<AccountHandle>(module, "Account")
      .def(
          "__init__",
          [](AccountHandle* self, const nb::str& part, const nb::str& text, const nb::str& remedy, bool absorbs) {
            new (self) AccountHandle{std::make_shared<calls::Account>(cause_of(part, text, remedy), absorbs)};
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg("absorbs") = false)
      .def_prop_ro("part", [](const AccountHandle& self) { return self.account->cause().part; })
      .def_prop_ro("remedy", [](const AccountHandle& self) { return self.account->cause().remedy; })
      .def("set_cause", [](const AccountHandle& self, const nb::str& part, const nb::str& text,
                           const nb::str& remedy) { self.account->set_cause(cause_of(part, text, remedy)); })
      .def("charge", [](const AccountHandle& self) { return new calls::Charge(self.account); });
  module.attr("BINDING") = AccountHandle{calls::account_for(calls::Work::kBinding)};
  module.attr("COMPILING") = AccountHandle{calls::account_for(calls::Work::kCompiling)};
  module.attr("COMPILING_AGAIN") = calls::kCompilingAgain;

  nb::class_<calls::Charge>(module, "Charge")
      .def("__call__", [](calls::Charge& self) { self.close(); })
      .def("close_for", [](calls::Charge& self, const AccountHandle& next) { self.close(next.account); })
      .def_prop_ro("previous",
                   [](const calls::Charge& self) {
                     return self.previous() ? nb::cast(AccountHandle{self.previous()}) : nb::none();
                   })
      .def("__enter__", [](nb::object self) { return self; })
      .def("__exit__", [](calls::Charge& self, const nb::args& /*exception*/) { self.close(); });

  nb::class_<LogHandle>(module, "CallLog")
      .def("__init__",
           [](LogHandle* self, const nb::str& name, const AccountHandle& start) {
             new (self) LogHandle{std::make_shared<calls::Log>(bytes_of(name), start.account)};
             remember(self->log);
           })
      .def_prop_ro("name", [](const LogHandle& self) { return self.log->name; })
      .def("reset", [](const LogHandle& self) { self.log->reset(); })
      .def("begin", [](const LogHandle& self) { return new calls::Charge(self.log, self.log->start); });
  module.def("live_logs", [] {
    nb::list logs;
    for (const auto& weak : std::vector(all_logs)) {
      if (const auto log = weak.lock()) logs.append(LogHandle{log});
    }
    return logs;
  });
  module.def("current_log", [] {
    const std::shared_ptr<calls::Log> log = calls::current_log();
    return log ? nb::cast(LogHandle{log}) : nb::none();
  });
}

}  // namespace fusee::python
