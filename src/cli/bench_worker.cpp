// The benchmark worker for model files, which needs no Python. python/fusee/_tools/bench.py is the worker for the other
// engines, and speaks the same protocol.
#include <fmt/ranges.h>
#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <sstream>
#include <utility>

#include "api/compiler/cross_check.h"
#include "api/compiler/load.h"
#include "cli/bench.h"
#include "cli/bench_generation.h"
#include "cli/model.h"
#include "compiler/lower.h"
#include "graph/interpreter.h"
#include "import/onnx/source.h"
#include "import/source/npy.h"
#include "support/files.h"
#include "support/stopwatch.h"
#include "tools/bench/child.h"

namespace fusee::cli {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using Tensors = std::vector<Tensor>;

fs::path file_of(const Json& job, std::string_view name) {
  return fs::path(job.at("folder").get<std::string>()) / name;
}
fs::path file_of(const Json& job, std::string_view kind, size_t i) {
  return file_of(job, fmt::format("{}_{}.npy", kind, i));
}

void write_all(const Json& job, std::string_view kind, const Tensors& tensors) {
  for (size_t i = 0; i < tensors.size(); ++i) write_file(file_of(job, kind, i), encode_npy(tensors[i]));
}

/// A request for the job's model file, with the job's shapes and batch size.
ModelRequest request_of(const Json& job, const Graph& graph) {
  ModelRequest request{job.at("model")};
  std::istringstream shapes(job.at("shape").get<std::string>());
  for (std::string shape; std::getline(shapes, shape, '+');) request.shapes.push_back(shape);
  if (job.at("batch_size").is_null()) return request;

  const std::vector<int64_t> sizes = read_inputs(graph, {}, std::exchange(request.shapes, {})).sizes.values;
  // A size that also appears on a later axis of some input is not the batch size.
  const auto is_inner = [&](const Dim& size) {
    return std::ranges::any_of(graph.parameters, [&](NodeId id) {
      const Shape& shape = graph[id].type.shape;
      return !shape.empty() && std::find(shape.begin() + 1, shape.end(), size) != shape.end();
    });
  };
  bool varies = false;
  for (const NodeId id : graph.parameters) {
    const auto& input = *graph[id].as<op::Parameter>();
    if (input.frozen || input.type.rank() == 0) continue;
    std::vector<int64_t> shape = evaluate(input.type.shape, sizes);
    if (!input.type.shape[0].is_constant() && !is_inner(input.type.shape[0])) shape[0] = job.at("batch_size");
    varies = varies || shape[0] == job.at("batch_size");
    request.shapes.push_back(fmt::format("{}={}", input.name, fmt::join(shape, "x")));
  }
  require(varies, "the file fixes its batch size");
  return request;
}

/// Inputs that suit the way the graph uses them. If Fusee cannot import the model they only match the input types,
/// since other engines may still run it.
Tensors synthetic_inputs(const Json& job) {
  const std::string path = job.at("model");
  const Bytes file = api::read_model(path, FileAccess::kMap);
  const Graph graph = bench::has_suffix(path, ".onnx")
                          ? api::naming_file(path, [&] { return onnx::inputs_of(file, path); })
                          : api::open_source(file, path, FileAccess::kMap)->inputs();
  Inputs generated = read_inputs(graph, {}, request_of(job, graph).shapes);
  Module module{{graph}};
  try {
    module = api::open_source(file, path, FileAccess::kMap)->import({generated.sizes.values}).module;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): Fusee's own experiments will say why.
  }
  fill_synthetic_inputs(module, 1, !is_artefact(file.view), generated);
  Tensors inputs;
  for (const NodeId id : graph.parameters) {
    const auto& input = *graph[id].as<op::Parameter>();
    if (!input.frozen || !is_artefact(file.view)) inputs.push_back(std::move(generated.tensors[input.index]));
  }
  return inputs;
}

/// The model's results on the synthetic inputs, from the reference interpreter.
Tensors interpreted(const Json& job) {
  const Bytes file = api::read_model(job.at("model"), FileAccess::kMap);
  require(!is_artefact(file.view), "a compiled file holds its weights only as packed");
  const std::unique_ptr<const Source> source = api::open_source(file, job.at("model"), FileAccess::kMap);
  Tensors inputs = synthetic_inputs(job);
  Example example{read_inputs(source->inputs(), {}, request_of(job, source->inputs()).shapes).sizes.values};
  for (const Tensor& input : inputs) example.inputs.push_back(input.bytes.data());
  const Imported imported = source->import(example);
  const Graph& whole = imported.module.main();
  for (const Bytes& weight : imported.weights)
    inputs.push_back(api::tensor_at(weight.view.data(), whole[whole.parameters[inputs.size()]].type, {}));
  return interpret(flatten(imported.module, true), inputs, example.sizes);
}

bool generates(const Json& job) { return !job.at("prompt_tokens").is_null(); }

int64_t count_of(const Json& job, const char* name, int64_t otherwise) {
  return job.at(name).is_null() ? otherwise : job.at(name).get<int64_t>();
}

bool has_quantised_weights(const std::string& path) {
  const Model model({.model = path, .options = {{"map_weights", "on"}}});
  const Graph& graph = model.imported.module.main();
  return std::ranges::any_of(graph.parameters, [&](NodeId id) {
    const Type& type = graph[id].type;
    return graph[id].as<op::Parameter>()->frozen && is_integer(type.dtype) && size_of(type.dtype) == 1;
  });
}

/// Writes the inputs of every call. For an engine without sessions, it also writes the empty cache, and the names of
/// the inputs and outputs that carry it.
void write_generation(const Json& job) {
  const std::string path = job.at("model");
  const api::Session session(api::load(path, {.effort = Effort::kNone, .map_weights = true}), std::nullopt);
  const GenerationSizes sizes{count_of(job, "batch_size", 1), job.at("prompt_tokens"),
                              count_of(job, "reply_tokens", 0)};
  write_all(job, "input", generation_inputs(session, sizes));
  if (!bench::has_suffix(path, ".onnx")) return;
  // Such a model rounds its activations to 8 bits, and each layer amplifies a difference in that rounding.
  if (has_quantised_weights(path)) write_file(file_of(job, "tolerance"), "0.2");
  Json carries = Json::array();
  Tensors cache;
  for (const api::Carry& carry : api::usual_carries(session.model().interface())) {
    session.read_state(carries.size(), [&](size_t, DType dtype, std::span<const int64_t> shape) {
      // The shape is that for a batch of one.
      std::vector<int64_t> batched(shape.begin(), shape.end());
      if (!batched.empty()) batched[0] *= sizes.batch;
      return cache.emplace_back(Tensor::zeros(dtype, std::move(batched))).bytes.data();
    });
    carries.push_back(Json::array({carry.input, carry.output}));
  }
  write_all(job, "state", cache);
  write_file(file_of(job, "carry"), carries.dump(-1, ' ', false, Json::error_handler_t::replace));
}

/// Writes the inputs or the expected results into the folder that a group's workers share.
void write_reference(const Json& job) {
  try {
    if (job.at("engine") == "inputs")
      return generates(job) ? write_generation(job) : write_all(job, "input", synthetic_inputs(job));
  } catch (const Error& error) {
    write_file(file_of(job, "no_inputs"), error.what());
    throw;
  }
  write_all(job, "expected", interpreted(job));
  write_file(file_of(job, "reference"), "interpreter");
}

/// The largest error, relative to the largest expected value. Infinite if shapes, NaNs, infinities or integers differ.
double relative_error(const Tensor& actual, const Tensor& expected) {
  constexpr double kWrong = std::numeric_limits<double>::infinity();
  // A value this large that is equal on both sides is taken for a mask, and does not count towards the scale.
  constexpr double kLeastMask = 1e4;
  if (actual.shape != expected.shape) return kWrong;
  if (!is_float(actual.dtype)) return actual.bytes == expected.bytes ? 0 : kWrong;
  const Tensor ours = converted(actual, DType::kF64);
  const Tensor theirs = converted(expected, DType::kF64);
  double largest = 0;
  double worst = 0;
  for (int64_t i = 0; i < ours.numel(); ++i) {
    const double a = ours.data<double>()[i];
    const double b = theirs.data<double>()[i];
    if (std::isfinite(b) && (a != b || std::abs(b) < kLeastMask)) largest = std::max(largest, std::abs(b));
    if (a != b && !(std::isnan(a) && std::isnan(b)))
      worst = std::isfinite(a - b) ? std::max(worst, std::abs(a - b)) : kWrong;
  }
  return worst == 0 ? 0 : worst / largest;
}

/// One experiment. Each public method answers the runner's request of the same name.
class Experiment {
 public:
  explicit Experiment(Json job) : job_(std::move(job)) {}

  Json start() {
    if (job_.at("reference")) {
      write_reference(job_);
      return Json::object();
    }
    if (fs::exists(file_of(job_, "no_inputs"))) fail("{}", read_file(file_of(job_, "no_inputs")));
    while (fs::exists(file_of(job_, "input", inputs_.size())))
      inputs_.push_back(decode_npy(read_file(file_of(job_, "input", inputs_.size()))));
    std::vector<std::pair<std::string, std::string>> options{{"threads", job_.at("threads").dump()}};
    for (const Json& option : job_.at("options")) options.emplace_back(option.at(0), option.at(1));

    const Stopwatch total;
    model_ = api::load(job_.at("model"), parse_options(options));
    if (generates(job_)) generation_.emplace(model_, inputs_, count_of(job_, "reply_tokens", 0), allocator());
    for (size_t i = 0; !generation_ && i < inputs_.size(); ++i) {
      const DType dtype = model_->interface().inputs.at(i).type.dtype;
      if (inputs_[i].dtype != dtype) inputs_[i] = converted(inputs_[i], dtype);
      views_.push_back({dtype, inputs_[i].shape, inputs_[i].bytes.data()});
    }
    call();
    const double first = total.seconds();
    constexpr double kSampleSeconds = 0.25;
    for (const int wanted = job_.at("iterations");
         wanted == 0 ? total.seconds() < first + kSampleSeconds : iterations_ < wanted; ++iterations_)
      call();
    return {{"first_call_time", first}, {"total_time", total.seconds()}, {"iterations", iterations_}};
  }

  Json sample() {
    call();
    const Stopwatch total;
    double generating = 0;
    for (int i = 0; i < iterations_; ++i) generating += call();
    return {{"total_time", generation_ ? generating : total.seconds()}};
  }

  Json finish() const {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    Json answer{{"peak_memory_bytes", 1024 * usage.ru_maxrss}};
    if (!fs::exists(file_of(job_, "reference"))) return answer;
    const std::string reference = read_file(file_of(job_, "reference"));
    double error = 0;
    double tolerance = 1e-4;
    for (size_t i = 0; fs::exists(file_of(job_, "expected", i)); ++i) {
      error = std::max(error, relative_error(outputs_.at(i), decode_npy(read_file(file_of(job_, "expected", i)))));
      if (is_half(outputs_[i].dtype)) tolerance = 2e-2;
    }
    if (fs::exists(file_of(job_, "tolerance"))) tolerance = std::stod(read_file(file_of(job_, "tolerance")));
    if (!job_.at("tolerance").is_null()) tolerance = job_.at("tolerance");
    answer.update({{"reference", reference},
                   {"relative_error", error},
                   {"verification_code", error <= tolerance ? "PASS" : "FAIL"}});
    if (error > tolerance)
      answer["error"] = fmt::format("wrong result: it differs from {} by {:.1e}, and the tolerance is {:g}", reference,
                                    error, tolerance);
    return answer;
  }

 private:
  api::Allocate allocator() {
    return [this](size_t i, DType dtype, std::span<const int64_t> shape) {
      if (i == outputs_.size()) outputs_.push_back(Tensor::zeros(dtype, {shape.begin(), shape.end()}));
      if (!std::ranges::equal(outputs_[i].shape, shape))
        outputs_[i] = Tensor::zeros(dtype, {shape.begin(), shape.end()});
      return outputs_[i].bytes.data();
    };
  }

  /// In generation, returns the seconds that count. Other calls may be too short to read a clock for each.
  double call() {
    if (generation_) return generation_->run();
    model_->run(views_, allocator());
    return 0;
  }

  Json job_;
  std::shared_ptr<const api::Model> model_;
  Tensors inputs_;
  std::vector<api::TensorView> views_;
  Tensors outputs_;
  std::optional<Generation> generation_;
  int iterations_ = 1;
};

}  // namespace

void serve_bench(const std::string& job) {
  FILE* const requests = fdopen(bench::Child::kChannel, "r");
  require(requests != nullptr && Json::accept(job), "only 'fusee bench run' starts a worker");
  Experiment experiment(Json::parse(job));
  for (std::array<char, 16> request{}; std::fgets(request.data(), request.size(), requests) != nullptr;) {
    const std::string_view word = request.data();
    Json answer;
    try {
      answer = word == "start\n" ? experiment.start() : word == "sample\n" ? experiment.sample() : experiment.finish();
    } catch (const Error& error) {
      answer = {{"error", error.what()}};
    }
    dprintf(bench::Child::kChannel, "%s\n", answer.dump(-1, ' ', false, Json::error_handler_t::replace).c_str());
  }
}

}  // namespace fusee::cli
