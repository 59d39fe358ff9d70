// The worker for model files, which needs no Python. python/fusee/_bench.py is its twin.
#include <fmt/ranges.h>
#include <sys/resource.h>

#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <sstream>
#include <utility>

#include "api/compiler/load.h"
#include "cli/bench.h"
#include "cli/model.h"
#include "graph/interpreter.h"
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

/// With made-up inputs, at the job's shapes and batch size.
Model import(const Json& job) {
  ModelRequest request{job.at("model")};
  std::istringstream shapes(job.at("shape").get<std::string>());
  for (std::string shape; std::getline(shapes, shape, '+');) request.shapes.push_back(shape);
  if (!job.at("batch_size").is_null()) {
    const std::unique_ptr<const Source> source = api::open_source(api::map_model(request.model), request.model);
    const Graph& graph = source->inputs();
    const std::vector<int64_t> sizes = read_inputs(graph, {}, std::exchange(request.shapes, {})).sizes.values;
    bool varies = false;
    for (const NodeId id : graph.parameters) {
      const auto& input = *graph[id].as<op::Parameter>();
      if (input.frozen || input.type.rank() == 0) continue;
      std::vector<int64_t> shape = evaluate(input.type.shape, sizes);
      if (!input.type.shape[0].is_constant()) shape[0] = job.at("batch_size");
      varies = varies || shape[0] == job.at("batch_size");
      request.shapes.push_back(fmt::format("{}={}", input.name, fmt::join(shape, "x")));
    }
    require(varies, "the file fixes its batch size");
  }
  Model model(request);
  make_up_inputs(model.imported.module, 1, !is_artefact(model.file.view), model.inputs);
  return model;
}

void write_reference(const Json& job) {
  try {
    const Model model = import(job);
    Tensors inputs;
    const Graph& graph = model.source->inputs();
    for (const NodeId id : graph.parameters) {
      const auto& input = *graph[id].as<op::Parameter>();
      if (!input.frozen || !is_artefact(model.file.view)) inputs.push_back(model.inputs.tensors[input.index]);
    }
    if (job.at("engine") == "inputs") return write_all(job, "input", inputs);
    require(!is_artefact(model.file.view), "a compiled file holds its weights only as packed");
    const Graph& whole = model.imported.module.main();
    for (const Bytes& weight : model.imported.weights) {
      const Type& type = whole[whole.parameters[inputs.size()]].type;
      const std::span bytes = std::as_bytes(std::span(weight.view));
      inputs.push_back({type.dtype, evaluate(type.shape, {}), {bytes.begin(), bytes.end()}});
    }
    write_all(job, "expected", interpret(model.imported.module, inputs, model.inputs.sizes.values));
    write_file(file_of(job, "reference"), "interpreter");
  } catch (const Error& error) {
    if (job.at("engine") == "inputs") write_file(file_of(job, "no_inputs"), error.what());
    throw;
  }
}

/// As a share of the largest expected value. Infinite if the shapes, NaNs, infinities or integers differ.
double relative_error(const Tensor& actual, const Tensor& expected) {
  constexpr double kWrong = std::numeric_limits<double>::infinity();
  if (actual.shape != expected.shape) return kWrong;
  if (!is_float(actual.dtype)) return actual.bytes == expected.bytes ? 0 : kWrong;
  const Tensor ours = converted(actual, DType::kF64);
  const Tensor theirs = converted(expected, DType::kF64);
  double largest = 0;
  double worst = 0;
  for (int64_t i = 0; i < ours.numel(); ++i) {
    const double a = ours.data<double>()[i];
    const double b = theirs.data<double>()[i];
    if (std::isfinite(b)) largest = std::max(largest, std::abs(b));
    if (a != b && !(std::isnan(a) && std::isnan(b)))
      worst = std::isfinite(a - b) ? std::max(worst, std::abs(a - b)) : kWrong;
  }
  return worst == 0 ? 0 : worst / largest;
}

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
    for (size_t i = 0; i < inputs_.size(); ++i) {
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
    for (int i = 0; i < iterations_; ++i) call();
    return {{"total_time", total.seconds()}};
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
  void call() {
    model_->run(views_, [&](size_t i, DType dtype, std::span<const int64_t> shape) {
      if (i == outputs_.size()) outputs_.push_back(Tensor::zeros(dtype, {shape.begin(), shape.end()}));
      return outputs_[i].bytes.data();
    });
  }

  Json job_;
  std::unique_ptr<api::Model> model_;
  Tensors inputs_;
  std::vector<api::TensorView> views_;
  Tensors outputs_;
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
