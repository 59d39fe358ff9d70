#include "python/profiler.h"

#include <nanobind/nanobind.h>

#include "python/gil.h"
#include "support/fork.h"

namespace fusee::python {
namespace {

namespace nb = nanobind;

class Profiler final : public trace::Listener {
 public:
  void opened(const trace::Event& event) override {
    if (!should_record(event)) return;
    const WithGil acquire;
    nb::object& record = open_.emplace_back();
    try {
      nb::object made = record_function_(("fusee::" + event.name).c_str());
      made.attr("__enter__")();
      record = std::move(made);
    } catch (nb::python_error& error) {
      error.discard_as_unraisable(record_function_);
    }
  }

  void closed(const trace::Event& event) override {
    if (!should_record(event) || open_.empty()) return;
    const WithGil acquire;
    try {
      if (open_.back()) open_.back().attr("__exit__")(nb::none(), nb::none(), nb::none());
    } catch (nb::python_error& error) {
      error.discard_as_unraisable(record_function_);
    }
    open_.pop_back();
  }

 private:
  /// Spans under a ForkDelay are skipped, since taking the GIL would let a fork happen in the middle of a compile.
  bool should_record(const trace::Event& event) const { return event.thread == thread_ && !ForkDelay::active(); }

  int64_t thread_ = trace::this_thread();
  nb::object record_function_ = nb::module_::import_("torch").attr("_C").attr("_profiler").attr("_RecordFunctionFast");
  std::vector<nb::object> open_;
};

}  // namespace

std::shared_ptr<trace::Listener> profiler_listener() { return std::make_shared<Profiler>(); }

}  // namespace fusee::python
