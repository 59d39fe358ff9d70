// `fusee run`: compiles or loads a model, runs it, times it and prints its outputs.
#include <algorithm>

#include "api/compiler/cross_check.h"
#include "api/compiler/originals.h"
#include "api/runtime/model.h"
#include "cli/commands.h"
#include "cli/file_names.h"
#include "cli/progress_monitor.h"
#include "compiler/compiled_function.h"
#include "graph/scalar.h"
#include "import/source/npy.h"
#include "runtime/executable.h"
#include "support/files.h"
#include "support/stopwatch.h"

namespace fusee::cli {
namespace {

std::string duration_text(double seconds) {
  if (seconds >= 1) return fmt::format("{:.2f} s", seconds);
  return seconds >= 1e-3 ? fmt::format("{:.2f} ms", seconds * 1e3) : fmt::format("{:.2f} us", seconds * 1e6);
}

std::string first_values(const Tensor& tensor) {
  constexpr int64_t kShown = 6;
  std::string text;
  for (int64_t i = 0; i < std::min(tensor.numel(), kShown); ++i) {
    const Scalar value = load_scalar(tensor.bytes.data(), tensor.dtype, i);
    text += i == 0 ? "" : ", ";
    text += is_float(tensor.dtype) ? fmt::format("{:g}", std::get<double>(value))
                                   : std::to_string(std::get<int64_t>(value));
  }
  return fmt::format("[{}{}]", text, tensor.numel() > kShown ? ", ..." : "");
}

/// Reuses the memory that an earlier call gave output `i`.
void* memory_for(std::vector<Tensor>& outputs, size_t i, DType dtype, std::span<const int64_t> shape) {
  if (i == outputs.size() || !std::ranges::equal(outputs[i].shape, shape)) {
    const trace::Span span("allocate outputs");
    outputs.resize(std::max(outputs.size(), i + 1));
    outputs[i] = Tensor::zeros(dtype, {shape.begin(), shape.end()});
  }
  return outputs[i].bytes.data();
}

/// Runs a model on fixed inputs, into the same outputs each time.
using Call = std::function<void()>;

/// A Call of a program that this process compiled. The constructor prepares the weights once.
class ProgramCall {
 public:
  ProgramCall(std::shared_ptr<CompiledFunction> function, const Model& model, std::vector<Tensor>& outputs)
      : function_(std::move(function)), threads_{.count = model.settings.threads}, outputs_(outputs) {
    const Program& program = function_->first_executable()->program();
    sizes_ = with_own_symbols(model.inputs.sizes.values, program.symbols);
    for (const Tensor& input : model.inputs.tensors) input_pointers_.push_back(input.bytes.data());
    for (const Bytes& weight : model.imported.weights) input_pointers_.push_back(weight.view.data());
    std::vector<Feed> feeds(model.inputs.tensors.size());
    for (const Bytes& weight : model.imported.weights) feeds.push_back({.weight = weight});
    api::Originals originals(program, feeds);
    prepared_ = function_->prepare(input_pointers_, threads_, originals.release_while_packing(Release::kMoveToDisk));
  }

  void operator()() const {
    const std::shared_ptr<const Executable> executable = function_->executable_for(sizes_);
    const std::vector<Port>& ports = executable->program().outputs();
    const auto allocate = [&](size_t i, std::span<const int64_t> sizes) {
      return memory_for(outputs_, i, ports[i].type.dtype, evaluate(ports[i].type.shape, sizes));
    };
    executable->run_allocating(sizes_, input_pointers_, prepared_.get(),
                               std::vector<std::optional<void*>>(ports.size()), allocate, threads_);
  }

  void tune() const {
    function_->tune(input_pointers_, prepared_.get(), *threads_.executor, ProgressMonitor().observer());
  }

 private:
  std::shared_ptr<CompiledFunction> function_;
  std::vector<int64_t> sizes_;
  Threads threads_;
  std::vector<const void*> input_pointers_;
  std::vector<Tensor>& outputs_;
  std::shared_ptr<const Prepared> prepared_;
};

/// Fills the missing inputs with synthetic values, then runs and returns the call that `make` builds. An integer input
/// may reach an index or a divisor through arithmetic, so it is tried as 1, and after a fault as 0.
template <class Make>
auto first_call(Model& model, Make make) {
  Inputs& inputs = model.inputs;
  const auto attempt = [&](int64_t filler) {
    fill_synthetic_inputs(model.imported.module, filler, !is_artefact(model.file.view), inputs);
    auto call = make();
    call();
    return call;
  };
  if (std::ranges::none_of(inputs.files, &std::string::empty)) return attempt(1);
  const auto blame = [](const Error& error) {
    return Error(fmt::format("{} (some inputs were made up; give them with --input)", error.what()));
  };
  for (int64_t filler = 1;; --filler) {
    try {
      return attempt(filler);
    } catch (const IndexError& error) {
      if (filler == 0) throw blame(error);
    } catch (const ZeroDivisionError& error) {
      if (filler == 0) throw blame(error);
    }
  }
}

std::string measure_latency(const Call& call) {
  constexpr double kBudgetSeconds = 0.25;
  constexpr size_t kMostCalls = 101;
  std::vector<double> times;
  for (const Stopwatch total; times.empty() || (times.size() < kMostCalls && total.seconds() < kBudgetSeconds);) {
    const Stopwatch one;
    call();
    times.push_back(one.seconds());
  }
  std::ranges::sort(times);
  return fmt::format("{} (median of {})", duration_text(times[times.size() / 2]), count_text(times.size(), "call"));
}

void report_outputs(std::ostream& out, const Graph& graph, const std::vector<Tensor>& tensors,
                    const std::optional<std::string>& folder) {
  if (graph.outputs.empty()) print(out, "output", "none: the entry point has no 'output' statement");
  std::vector<std::string> names;
  for (const Output& output : graph.outputs) names.push_back(output.name);
  const std::vector<std::string> stems = file_names(names);
  for (size_t i = 0; i < names.size(); ++i) {
    Type type = graph[graph.outputs[i].node].type;
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (is_from_data(type.shape[axis], graph.symbols)) type.shape[axis] = tensors[i].shape[axis];
    }
    print(out, "output",
          fmt::format("{}: {} = {}", names[i], to_string(type, names_of(graph.symbols)), first_values(tensors[i])));
    if (!folder) continue;
    const std::filesystem::path path = std::filesystem::path(*folder) / (stems[i] + ".npy");
    write_file(path, encode_npy(tensors[i]));
    print(out, "wrote", path.string());
  }
}

/// Compiles, runs once and tunes.
Call compile_and_run(Model& model, std::vector<Tensor>& outputs, std::ostream& out, std::ostream& err) {
  const CompileSettings& settings = model.settings;
  const Stopwatch compiling;
  const auto function = std::make_shared<CompiledFunction>(model.imported.module, settings);
  print(out, "compile",
        fmt::format("{} ({}, {}, {})", duration_text(compiling.seconds()),
                    count_text(function->first_executable()->program().kernels.size(), "kernel"),
                    to_string(settings.target.isa), count_text(settings.threads, "thread")));
  ProgramCall call = first_call(model, [&] { return ProgramCall(function, model, outputs); });
  if (function->wants_tuning(model.inputs.sizes.values)) {
    const Stopwatch tuning;
    call.tune();
    print(out, "tuning", duration_text(tuning.seconds()));
  }
  warn_of_store_problem(*function->compilation(), err);
  return call;
}

Call load_and_run(Model& model, const RunRequest& request, std::vector<Tensor>& outputs, std::ostream& out) {
  const Stopwatch loading;
  const std::shared_ptr<const api::Model> loaded =
      api::load_artefact(model.file, request.model, parse_options(request.options), own_executor());
  print(out, "load",
        fmt::format("{} ({})", duration_text(loading.seconds()), count_text(model.settings.threads, "thread")));
  const Graph& graph = model.source->inputs();
  return first_call(model, [&]() -> Call {
    std::vector<api::TensorView> views;
    for (const NodeId id : graph.parameters) {
      const auto& parameter = *graph[id].as<op::Parameter>();
      const Tensor& input = model.inputs.tensors[parameter.index];
      require(!parameter.frozen || model.inputs.files[parameter.index].empty(),
              "{} is a weight, which a .fusee file holds itself", parameter.name);
      if (!parameter.frozen) views.push_back({input.dtype, input.shape, input.bytes.data()});
    }
    return [loaded, views, &outputs] {
      loaded->run(views, [&](size_t i, DType dtype, std::span<const int64_t> shape) {
        return memory_for(outputs, i, dtype, shape);
      });
    };
  });
}

}  // namespace

void run(const RunRequest& request, std::ostream& out, std::ostream& err) {
  std::optional<Model> model;
  std::vector<Tensor> outputs;
  Call call;
  trace_first_call(request, [&] {
    model.emplace(request);
    if (request.output) make_folder(*request.output);
    model->describe(out);
    call = is_artefact(model->file.view) ? load_and_run(*model, request, outputs, out)
                                         : compile_and_run(*model, outputs, out, err);
  });
  if (parse_options(request.options).verify.value_or(false)) {
    Example example{model->inputs.sizes.values};
    for (const Tensor& input : model->inputs.tensors) example.inputs.push_back(input.bytes.data());
    api::cross_check(model->imported, example, outputs, api::engine_of(model->settings), model->settings.dump);
    print(out, "verify", "it agrees with the interpreter");
  }
  print(out, "latency", measure_latency(call));
  report_outputs(out, model->imported.module.main(), outputs, request.output);
}

}  // namespace fusee::cli
