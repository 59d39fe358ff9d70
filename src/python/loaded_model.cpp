#include "python/loaded_model.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <deque>

#include "api/compiler/load.h"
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

class LoadedModel {
 public:
  /// `on_compile(compilation, timeline)` must not refer to this model.
  LoadedModel(const nb::bytes& path, const Options& options, nb::object on_compile)
      : on_compile_(std::move(on_compile)) {
    const std::string name(path.c_str(), path.size());
    const auto report = [this](const std::shared_ptr<Compilation>& compilation,
                               const std::shared_ptr<trace::Timeline>& timeline) {
      const WithGil acquire;
      log_store_problem(*compilation);
      on_compile_(compilation, nb::cast(new ScopedTimeline{timeline}, nb::rv_policy::take_ownership));
    };
    const WithoutGil release;
    const ForkDelay delay;
    model_ = api::load(name, options, {&executor_, report, measure_interruptibly});
  }

  const api::Interface& interface() const { return model_->interface(); }

  /// `allocate(dtype, shape)` returns an array.
  nb::list run(const std::vector<std::pair<DType, nb::object>>& inputs, nb::handle allocate) const {
    std::deque<BorrowedBuffer> buffers;
    std::vector<api::TensorView> views;
    for (const auto& [dtype, array] : inputs) {
      const BorrowedBuffer& input = buffers.emplace_back(array, 0);
      views.push_back({dtype, input.shape(), input.data()});
    }
    nb::list outputs;
    {
      const WithoutGil release;
      model_->run(views, [&](size_t /*output*/, DType dtype, std::span<const int64_t> shape) {
        const WithGil acquire;
        const nb::object array = allocate(dtype, to_tuple(shape));
        outputs.append(array);
        return buffers.emplace_back(array, PyBUF_WRITABLE).data();
      });
    }
    return outputs;
  }

 private:
  /// Looks up the shared executor for each run, since a forked child has a different one.
  struct : Executor {
    void parallel(int wanted, const std::function<void(int, int)>& body) override {
      shared_executor().parallel(wanted, body);
    }
  } executor_;
  nb::object on_compile_;
  std::unique_ptr<api::Model> model_;
};

}  // namespace

void bind_loaded_model(nb::module_& module) {
  nb::class_<LoadedModel>(module, "LoadedModel")
      .def(nb::init<const nb::bytes&, const Options&, nb::object>())
      .def("run", &LoadedModel::run)
      .def_prop_ro(
          "inputs",
          [](const LoadedModel& model) {
            const std::vector<std::string> symbols = names_of(model.interface().symbols);
            nb::list inputs;
            for (const Port& port : model.interface().inputs) {
              nb::list shape;
              for (const Dim& size : port.type.shape)
                shape.append(size.is_constant() ? nb::cast(size.constant()) : nb::cast(to_string(size, symbols)));
              inputs.append(nb::make_tuple(port.name, port.type.dtype, shape));
            }
            return inputs;
          })
      .def_prop_ro("outputs", [](const LoadedModel& model) { return model.interface().outputs; });
}

}  // namespace fusee::python
