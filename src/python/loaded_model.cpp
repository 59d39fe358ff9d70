#include "python/loaded_model.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <deque>

#include "api/compiler/load.h"
#include "api/runtime/session.h"
#include "python/gil.h"
#include "python/observer.h"
#include "python/timeline.h"
#include "python/torch_api.h"
#include "support/fork.h"

namespace fusee::python {
namespace {

/// Borrows an array's memory for its own lifetime. It must be made and destroyed with the GIL.
class BorrowedBuffer {
 public:
  BorrowedBuffer(nb::handle array, int flags) {
    if (PyObject_GetBuffer(array.ptr(), &buffer_, flags | PyBUF_ND) != 0) throw nb::python_error();
  }
  ~BorrowedBuffer() { PyBuffer_Release(&buffer_); }
  BorrowedBuffer(const BorrowedBuffer&) = delete;
  BorrowedBuffer& operator=(const BorrowedBuffer&) = delete;

  void* data() const { return buffer_.buf; }
  std::span<const int64_t> shape() const { return {buffer_.shape, static_cast<size_t>(buffer_.ndim)}; }

 private:
  Py_buffer buffer_{};
};

using Arrays = std::vector<std::pair<DType, nb::object>>;
using ArrayFunction = std::function<void(std::span<const api::TensorView>, const api::Allocate&)>;

/// Runs `function` without the GIL, and returns the arrays that it allocated through `allocate(dtype, shape)`.
nb::list call_with_arrays(const Arrays& inputs, nb::handle allocate, const ArrayFunction& function) {
  std::deque<BorrowedBuffer> buffers;
  std::vector<api::TensorView> views;
  for (const auto& [dtype, array] : inputs) {
    const BorrowedBuffer& input = buffers.emplace_back(array, 0);
    views.push_back({dtype, input.shape(), input.data()});
  }
  nb::list outputs;
  {
    const WithoutGil release;
    function(views, [&](size_t /*output*/, DType dtype, std::span<const int64_t> shape) {
      const WithGil acquire;
      const nb::object array = allocate(dtype, to_tuple(shape));
      outputs.append(array);
      return buffers.emplace_back(array, PyBUF_WRITABLE).data();
    });
  }
  return outputs;
}

class LoadedModel {
 public:
  /// `source` is a path, or else an ONNX model. `on_compile(compilation, timeline)` must not refer to this model.
  LoadedModel(nb::bytes source, bool is_path, const Options& options, nb::object on_compile)
      : source_(std::move(source)), on_compile_(std::move(on_compile)) {
    const std::string_view given(source_.c_str(), source_.size());
    const auto report = [this](const std::shared_ptr<Compilation>& compilation,
                               const std::shared_ptr<trace::Timeline>& timeline) {
      const WithGil acquire;
      log_store_problem(*compilation);
      latest_compilation_ = compilation;
      on_compile_(compilation, nb::cast(new ScopedTimeline{timeline}, nb::rv_policy::take_ownership));
    };
    const auto warn = [](const std::string& text) {
      const WithGil acquire;
      log_warning(text);
    };
    const WithoutGil release;
    const ForkDelay delay;
    const api::Host host{&executor_, report, warn, measure_interruptibly};
    model_ = is_path ? api::load(std::string(given), options, host) : api::load_onnx(given, options, host);
  }

  const api::Interface& interface() const { return model_->interface(); }

  const std::shared_ptr<const api::Model>& model() const { return model_; }

  /// Tuning writes to the store between calls, so each call looks.
  void log_latest_store_problem() const {
    if (const auto latest = latest_compilation_.lock()) log_store_problem(*latest);
  }

  /// The last of `inputs` are for the optional inputs at the indices in `optional`.
  nb::list run(const Arrays& inputs, const std::vector<size_t>& optional, nb::handle allocate) const {
    require(optional.size() <= inputs.size(), "an optional input has no values");
    log_latest_store_problem();
    return call_with_arrays(inputs, allocate, [&](auto views, const auto& memory) {
      std::map<size_t, api::TensorView> given;
      for (size_t i = 0; i < optional.size(); ++i) given.emplace(optional[i], views.last(optional.size())[i]);
      model_->run(views.first(views.size() - optional.size()), memory, given);
    });
  }

 private:
  /// Looks up the shared executor for each run, since a forked child has a different one.
  struct : Executor {
    void parallel(int wanted, const std::function<void(int, int)>& body) override {
      shared_executor().parallel(wanted, body);
    }
  } executor_;
  nb::bytes source_;
  nb::object on_compile_;
  std::weak_ptr<Compilation> latest_compilation_;  ///< The GIL guards it.
  std::shared_ptr<const api::Model> model_;
};

/// A (name, dtype, shape) for each port. The shape is None for one of the interface's unranked inputs.
nb::list describe(const std::vector<Port>& ports, const api::Interface& interface) {
  const std::vector<std::string> symbols = names_of(interface.symbols);
  nb::list described;
  for (const Port& port : ports) {
    nb::list shape;
    for (const Dim& size : port.type.shape)
      shape.append(size.is_constant() ? nb::cast(size.constant()) : nb::cast(to_string(size, symbols)));
    const bool has_rank = !interface.unranked.contains(static_cast<int>(described.size()));
    described.append(nb::make_tuple(port.name, port.type.dtype, has_rank ? nb::object(shape) : nb::none()));
  }
  return described;
}

struct Session : api::Session {
  const LoadedModel& owner;  ///< The Python side keeps it alive, since the model uses its executor and callback.
};

void bind_session(nb::module_& module) {
  using Names = std::vector<std::pair<std::string, std::string>>;
  nb::class_<Session>(module, "Session")
      .def(
          "__init__",
          [](Session* self, const LoadedModel& model, const std::optional<Names>& pairs) {
            std::vector<api::Carry> carries;
            for (const auto& [input, output] : pairs.value_or(Names())) carries.push_back({input, output});
            new (self) Session{api::Session(model.model(), pairs ? std::optional(carries) : std::nullopt), model};
          },
          nb::arg(), nb::arg().none())
      .def("copy",
           [](const Session& session) {
             const WithoutGil release;
             return std::make_unique<Session>(session).release();
           })
      .def("reset", &Session::reset)
      .def("run",
           [](Session& session, const Arrays& inputs, nb::handle allocate) {
             session.owner.log_latest_store_problem();
             nb::list outputs = call_with_arrays(inputs, allocate,
                                                 [&](auto views, const auto& memory) { session.run(views, memory); });
             // A signal that came during the call would lose its outputs, though the state has moved on.
             if (PyErr_CheckSignals() == 0) return outputs;
             session.refuse_until_reset();
             throw nb::python_error();
           })
      .def("read_state",
           [](const Session& session, size_t index, nb::handle allocate) {
             return call_with_arrays({}, allocate,
                                     [&](auto, const auto& memory) { session.read_state(index, memory); });
           })
      .def("write_state",
           [](Session& session, size_t index, const Arrays::value_type& values) {
             call_with_arrays({values}, {}, [&](auto views, const auto&) { session.write_state(index, views[0]); });
           })
      .def_prop_ro("inputs", &Session::inputs)
      .def_prop_ro("outputs", &Session::outputs)
      .def_prop_ro("state_inputs", &Session::state_inputs);
}

}  // namespace

void bind_loaded_model(nb::module_& module) {
  nb::class_<LoadedModel>(module, "LoadedModel")
      .def(nb::init<nb::bytes, bool, const Options&, nb::object>())
      .def("run", &LoadedModel::run)
      .def_prop_ro("inputs",
                   [](const LoadedModel& model) { return describe(model.interface().inputs, model.interface()); })
      .def_prop_ro("optional_inputs",
                   [](const LoadedModel& model) { return describe(model.interface().optional_inputs, {}); })
      .def_prop_ro("outputs", [](const LoadedModel& model) { return model.interface().outputs; });
  bind_session(module);
}

}  // namespace fusee::python
