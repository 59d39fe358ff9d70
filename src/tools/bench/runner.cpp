#include "tools/bench/runner.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <list>
#include <nlohmann/json.hpp>

#include "cpu/timing/machine.h"
#include "runtime/executor.h"
#include "support/error.h"
#include "support/files.h"
#include "support/stopwatch.h"
#include "tools/bench/child.h"

namespace fusee::bench {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

std::string line_of(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

Json number_or_null(const std::string& text) { return text.empty() ? Json() : Json(std::stoi(text)); }

int threads_of(const Key& key) { return key.threads.empty() ? available_cpus() : std::stoi(key.threads); }

/// The tokens in one timed prompt or reply, over the whole batch.
double tokens_of(const Key& key) {
  return std::stod(key.test == "reply" ? key.reply_tokens : key.prompt_tokens) *
         (key.batch_size.empty() ? 1 : std::stod(key.batch_size));
}

Json hardware(const Key& key) {
  utsname system{};
  uname(&system);
  return {{"host", system.nodename},
          {"cpu", cpu::Machine::host().cpu},
          {"cpus", available_cpus()},
          {"threads", threads_of(key)},
          {"memory_bytes", sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)},
          {"system", fmt::format("{} {} {}", system.sysname, system.release, system.machine)}};
}

/// The variables that change what an engine does.
Json settings_in_environment() {
  Json found = Json::object();
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    const std::string name = text.substr(0, text.find('='));
    for (const char* prefix : {"FUSEE_", "TORCHDYNAMO_", "TORCHINDUCTOR_", "ONEDNN_", "OMP_"}) {
      if (name.starts_with(prefix) && name != text) found[name] = text.substr(name.size() + 1);
    }
  }
  return found;
}

/// One experiment's process, and what it has answered.
class Worker {
 public:
  /// The workers of a group share `folder`. A `reference` worker is not timed: it only writes the inputs or the
  /// expected results there.
  Worker(Key key, const Method& method, const fs::path& folder, bool reference = false)
      : key_(std::move(key)), method_(method) {
    int number = 0;
    while (fs::exists(folder / std::to_string(number))) ++number;
    const fs::path own = folder / std::to_string(number);
    make_folder(own);
    log_ = own / "log";

    const Engine engine(key_.backend);
    const Json job{{"suite", key_.suite},
                   {"model", key_.model},
                   {"engine", engine.name},
                   {"options", engine.options},
                   {"accelerator", key_.accelerator},
                   {"test", key_.test},
                   {"batch_size", number_or_null(key_.batch_size)},
                   {"shape", key_.shape},
                   {"threads", threads_of(key_)},
                   {"prompt_tokens", number_or_null(key_.prompt_tokens)},
                   {"reply_tokens", number_or_null(key_.reply_tokens)},
                   {"iterations", method.iterations},
                   {"tolerance", method.tolerance ? Json(*method.tolerance) : Json()},
                   {"folder", folder.string()},
                   {"reference", reference}};
    const bool native = key_.suite == kFiles && (engine.is_fusee() || reference) && engine.name != "onnxruntime" &&
                        engine.name != "eager" && engine.name != "fusee-jit";
    Child::Setup setup{.command = native ? method.native_worker : method.python_worker, .log = log_};
    setup.command.push_back(line_of(job));
    setup.variables = {{"OMP_NUM_THREADS", std::to_string(threads_of(key_))}};
    if (!method.keep_cache) {
      setup.variables["TMPDIR"] = own;  // Inductor's default cache is under TMPDIR.
      for (const char* cache : {"FUSEE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"})
        setup.variables[cache] = own / cache;
    }
    child_.emplace(setup);
    ask("start");
  }

  const Key& key() const { return key_; }
  const std::string& error() const { return error_; }

  /// Resumes the process until it answers `request`. After a failure the process is killed.
  void ask(const std::string& request) {
    child_->resume();
    child_->send(request);
    const Stopwatch turn;
    const Child::Reply reply = child_->receive(method_.timeout_seconds - seconds_);
    seconds_ += turn.seconds();
    child_->pause();
    if (reply.line) {
      take(Json::parse(*reply.line, nullptr, false));
    } else {
      error_ = reply.ending.empty() ? fmt::format("timed out after {:g} s", method_.timeout_seconds)
                                    : fmt::format("the process {}{}", reply.ending, log_tail());
    }
    if (!error_.empty()) child_.reset();
  }

  Outcome outcome() const {
    const int iterations = answers_.value("iterations", std::max(method_.iterations, 1));
    std::vector<double> each = samples_;
    for (double& sample : each) sample /= iterations;
    const auto answer = [&](const char* name) { return answers_.value(name, Json()); };
    Json versions = answers_.value("versions", Json::object());
    versions["fusee"] = method_.fusee_version;
    Json record{{"model", {{"suite_name", key_.suite}, {"model_name", key_.model}}},
                {"experiment",
                 {{"accelerator", key_.accelerator},
                  {"accelerator_model",
                   key_.accelerator == "cpu" ? Json(cpu::Machine::host().cpu) : answer("accelerator_model")},
                  {"xla", nullptr},
                  {"xla_flags", nullptr},
                  {"dynamo", key_.backend == "eager" ? Json() : Json(key_.backend)},
                  {"test", key_.test},
                  {"batch_size", number_or_null(key_.batch_size)},
                  {"shape", key_.shape.empty() ? Json() : Json(key_.shape)},
                  {"threads", number_or_null(key_.threads)}}},
                {"repeat", method_.repeat},
                {"iterations_per_run", iterations},
                {"metrics", !error_.empty() ? Json{{"error", error_}}
                                            : Json{{"total_time", samples_},
                                                   {"per_iter_time", each},
                                                   {"first_call_time", answer("first_call_time")},
                                                   {"peak_memory_bytes", answer("peak_memory_bytes")}}},
                {"outputs_file", nullptr},
                {"timestamp", method_.timestamp},
                {"verification_code", answers_.value("verification_code", "VERIFIER_SKIPPED")},
                {"verification", {{"reference", answer("reference")}, {"error", answer("relative_error")}}},
                {"versions", versions},
                {"environment", settings_in_environment()},
                {"hardware", hardware(key_)},
                {"version", kResultsVersion}};
    if (answers_.contains("peak_device_memory_bytes") && error_.empty())
      record["metrics"]["peak_device_memory_bytes"] = answer("peak_device_memory_bytes");
    if (!method_.matrix.empty())
      record["partition"] = {
          {"matrix", method_.matrix}, {"id", method_.partition.id}, {"total", method_.partition.total}};
    if (each.size() > 1) each.erase(each.begin());
    std::ranges::sort(each);
    const double median = each.empty() ? 0 : each[each.size() / 2];
    std::optional<double> rate;
    if (key_.generates()) {
      record["experiment"]["prompt_tokens"] = number_or_null(key_.prompt_tokens);
      record["experiment"]["reply_tokens"] = number_or_null(key_.reply_tokens);
      if (error_.empty()) record["metrics"]["tokens_per_second"] = rate.emplace(tokens_of(key_) / median);
    }
    return {key_,
            line_of(record),
            error_,
            answers_.value("first_call_time", 0.0),
            median,
            rate,
            answer("verification_code") == "PASS"};
  }

 private:
  void take(const Json& answer) {
    if (!answer.is_object()) {
      error_ = "the process gave an answer that cannot be read";
      return;
    }
    answers_.update(answer);
    error_ = answer.value("error", "");
    if (answer.contains("total_time")) samples_.push_back(answer.at("total_time"));
  }

  std::string log_tail() const {
    constexpr size_t kMost = 600;
    std::string log = fs::exists(log_) ? read_file(log_) : "";
    log.erase(log.find_last_not_of(" \n") + 1);
    return log.empty() ? "" : ": " + log.substr(log.size() - std::min(log.size(), kMost));
  }

  Key key_;
  const Method& method_;
  fs::path log_;
  std::optional<Child> child_;
  double seconds_ = 0;  ///< Time spent running, without the time suspended.
  Json answers_ = Json::object();
  std::vector<double> samples_;
  std::string error_;
};

/// For a model file, fills the folder with inputs, and with the results of the first reference that works.
void prepare_file(Key key, const Method& method, const fs::path& folder) {
  key.accelerator = "cpu";
  const auto attempt = [&](const char* engine) {
    key.backend = engine;
    return Worker(key, method, folder, true).error().empty();
  };
  if (!attempt("inputs")) return;
  if ((has_suffix(key.model, ".onnx") && attempt("onnxruntime")) || (has_suffix(key.model, ".pt2") && attempt("eager")))
    return;
  if (!key.generates()) attempt("interpreter");
}

}  // namespace

void run_group(const Group& group, const Method& method, const Progress& progress,
               const std::function<void(const Outcome&)>& finished) {
  const TemporaryFolder folder;
  const Guardian guardian(0, folder.path());
  if (group[0].suite == kFiles) {
    progress(group[0], "reference");
    prepare_file(group[0], method, folder.path());
  }
  std::list<Worker> workers;
  const auto drop_failures = [&] {
    workers.remove_if([&](const Worker& worker) {
      if (!worker.error().empty()) finished(worker.outcome());
      return !worker.error().empty();
    });
  };
  for (const Key& key : group) {
    progress(key, "first call");
    workers.emplace_back(key, method, folder.path());
    drop_failures();
  }
  for (int round = 1; round < method.repeat; ++round) {
    for (Worker& worker : workers) {
      progress(worker.key(), fmt::format("sample {} of {}", round + 1, method.repeat));
      worker.ask("sample");
    }
    drop_failures();
  }
  for (; !workers.empty(); workers.pop_front()) {
    progress(workers.front().key(), "verification");
    workers.front().ask("finish");
    finished(workers.front().outcome());
  }
}

}  // namespace fusee::bench
