#include "cli/run.h"

#include <algorithm>
#include <chrono>

#include "cli/files.h"
#include "cli/inputs.h"
#include "cli/npy.h"
#include "compiler/compile.h"
#include "graph/scalar.h"
#include "graph/text.h"
#include "graph/verify.h"
#include "runtime/executable.h"
#include "support/error.h"

namespace fusee::cli {
namespace {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

std::string duration_text(double seconds) {
  if (seconds >= 1) return fmt::format("{:.2f} s", seconds);
  return seconds >= 1e-3 ? fmt::format("{:.2f} ms", seconds * 1e3) : fmt::format("{:.2f} us", seconds * 1e6);
}

std::string count_text(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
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

void print(std::ostream& out, std::string_view heading, std::string_view text) {
  out << fmt::format("{:<9}{}\n", heading, text);
}

/// Made-up weights get one line between them, since a model has hundreds.
void print_inputs(std::ostream& out, const Graph& graph, const Inputs& inputs) {
  size_t weights = 0;
  for (const NodeId id : graph.parameters) {
    const auto& parameter = *graph[id].as<op::Parameter>();
    const std::string& file = inputs.files[parameter.index];
    if (parameter.frozen && file.empty()) {
      ++weights;
    } else {
      print(out, "input",
            fmt::format("{}: {}, {}", parameter.name, to_string(parameter.type, names_of(graph.symbols)),
                        file.empty() ? "made up" : "from " + file));
    }
  }
  if (weights > 0) print(out, "weights", count_text(weights, "frozen input") + ", made up");
  if (!graph.symbols.empty()) print(out, "sizes", describe(graph.symbols, inputs.sizes));
}

CompileSettings settings_for(const Options& options) {
  const Isa isa = options.isa.value_or(best_host_isa());
  require(host_runs(isa), "this CPU cannot run {} code; its best is {}", to_string(isa), to_string(best_host_isa()));
  return {.target = Target::of(isa),
          .threads = options.threads.value_or(available_cpus()),
          .freeze = options.freeze.value_or(true),
          .dump = options.dump};
}

/// A call that can be repeated, on prepared weights and into the same outputs.
class Call {
 public:
  Call(const Executable& executable, const Inputs& inputs, int threads)
      : executable_(executable), sizes_(inputs.sizes.values), threads_{.count = threads} {
    for (const Tensor& input : inputs.tensors) input_pointers_.push_back(input.bytes.data());
    for (const Port& port : executable.program().outputs()) {
      outputs_.push_back(Tensor::zeros(port.type.dtype, evaluate(port.type.shape, sizes_)));
    }
    for (Tensor& output : outputs_) output_pointers_.push_back(output.bytes.data());
    prepared_ = executable.prepare(input_pointers_, threads_);
  }

  void operator()() const { executable_.run(sizes_, input_pointers_, prepared_.get(), output_pointers_, threads_); }
  const std::vector<Tensor>& outputs() const { return outputs_; }

 private:
  const Executable& executable_;
  std::vector<int64_t> sizes_;
  Threads threads_;
  std::vector<Tensor> outputs_;
  std::vector<const void*> input_pointers_;
  std::vector<void*> output_pointers_;
  std::shared_ptr<const Prepared> prepared_;
};

/// Makes up the missing inputs and runs once. Integers that reach an index by way of arithmetic are tried as 1, then 0.
Call first_call(const Module& module, const Executable& executable, Inputs& inputs, int threads) {
  const auto attempt = [&](int64_t filler) {
    make_up_inputs(module, filler, inputs);
    Call call(executable, inputs, threads);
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
    const Type& type = graph[graph.outputs[i].node].type;
    print(out, "output",
          fmt::format("{}: {} = {}", names[i], to_string(type, names_of(graph.symbols)), first_values(tensors[i])));
    if (!folder) continue;
    const std::filesystem::path path = std::filesystem::path(*folder) / (stems[i] + ".npy");
    write_file(path, encode_npy(tensors[i]));
    print(out, "wrote", path.string());
  }
}

}  // namespace

void run(const RunRequest& request, std::ostream& out) {
  const CompileSettings settings = settings_for(parse_options(request.options));
  Module module = parse_module(read_file(request.model), request.model);
  const Graph& graph = module.main();
  Inputs inputs = read_inputs(graph, request.inputs, request.shapes);
  for (Graph& function : module.functions) {
    for (size_t i = 0; i < function.symbols.size(); ++i) function.symbols[i].hint = inputs.sizes.values[i];
  }
  check_sizes(size_requirements(graph), graph.symbols, inputs.sizes.values);
  if (request.output) make_folder(*request.output);
  print_inputs(out, graph, inputs);

  const Stopwatch compiling;
  const Executable executable(compile(module, settings));
  print(out, "compile",
        fmt::format("{} ({}, {}, {})", duration_text(compiling.seconds()),
                    count_text(executable.program().kernels.size(), "kernel"), to_string(settings.target.isa),
                    count_text(settings.threads, "thread")));
  const Call call = first_call(module, executable, inputs, settings.threads);
  print(out, "latency", measure_latency(call));
  report_outputs(out, graph, call.outputs(), request.output);
}

}  // namespace fusee::cli
