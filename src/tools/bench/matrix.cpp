#include "tools/bench/matrix.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <numeric>
#include <regex>
#include <set>
#include <sstream>
#include <utility>

#include "support/error.h"
#include "support/hash.h"
#include "support/options.h"
#include "support/utf8.h"
#include "tools/report/table.h"
#include "tools/report/text.h"

namespace fusee::bench {
namespace {

/// The names of a suite's models, which python/fusee/_tools/suite.py builds.
std::vector<std::string> models_of(const std::string& suite) {
  if (suite == "dummy") return {"dummy"};
  require(suite == "standard", "there is no suite '{}'; the suites are dummy and standard", suite);
  return {"bert_base", "minilm", "gpt2", "llama_135m", "vit_base", "resnet50", "mobilenet_v2", "convnext_tiny"};
}

std::vector<std::regex> compiled(const std::vector<std::string>& patterns) {
  std::vector<std::regex> all;
  for (const std::string& pattern : patterns) {
    try {
      all.emplace_back(pattern, std::regex::icase);
    } catch (const std::regex_error& error) {
      fail("'{}' is no regular expression: {}", pattern, error.what());
    }
  }
  return all;
}

std::vector<ModelName> selected_models(const Axes& axes) {
  std::vector<ModelName> models;
  for (const std::string& suite : axes.suites) {
    for (const std::string& name : models_of(suite)) models.push_back({suite, name});
  }
  models.insert(models.end(), axes.models.begin(), axes.models.end());
  require(!models.empty(), "name a model file, a file.py:function, or a suite with --suite-name dummy or standard");
  const std::vector<std::regex> filters = compiled(axes.filters);
  const std::vector<std::regex> excludes = compiled(axes.excludes);
  std::set<std::pair<std::string, std::string>> seen;
  std::erase_if(models, [&](const ModelName& model) {
    const auto matches = [&](const std::regex& pattern) { return std::regex_search(model.name, pattern); };
    return (!filters.empty() && std::ranges::none_of(filters, matches)) || std::ranges::any_of(excludes, matches) ||
           !seen.emplace(model.suite, model.name).second;
  });
  require(!models.empty(), "--filter and --exclude leave no model");
  return models;
}

/// An axis's values as text, without duplicates, or `otherwise` if none is given.
template <class T>
std::vector<std::string> values_of(const std::vector<T>& given, const std::vector<std::string>& otherwise) {
  std::vector<std::string> values;
  for (const T& value : given) {
    if (std::ranges::count(values, fmt::format("{}", value)) == 0) values.push_back(fmt::format("{}", value));
  }
  return values.empty() ? otherwise : values;
}

/// Why the engine cannot run this test on this accelerator, whatever the model. Empty if it can.
std::string unfit_config(const Key& key) {
  const Engine engine(key.backend);
  if ((engine.reads_onnx() || engine.name == "fusee-jit") && key.test == "train")
    return engine.name + " does not train";
  if (key.accelerator == "cuda" && (engine.is_fusee() || engine.name == "openvino"))
    return engine.name + " runs only on the CPU";
  if (!key.generates()) return "";
  if (engine.name != "fusee" && engine.name != "onnxruntime" && engine.name != "eager")
    return "generation is timed only with fusee, onnxruntime and eager";
  if (key.accelerator != "cpu") return "generation is timed only on the CPU";
  if (!key.shape.empty()) return "generation chooses its own shapes";
  return "";
}

/// Why the engine cannot run this model. Empty if it can.
std::string unfit_model(const Key& key) {
  if (key.suite != kFiles) return key.generates() ? "generation needs a model file" : "";
  const Engine engine(key.backend);
  if (key.test == "train") return "a model file cannot be trained";
  const bool fits = engine.name == "fusee" || has_suffix(key.model, engine.reads_onnx() ? ".onnx" : ".pt2");
  if (fits) return "";
  if (engine.reads_onnx() || engine.name == "eager" || engine.is_fusee())
    return engine.name + " does not read this kind of file";
  return engine.name + " is taken for a back end of torch.compile, and those read only .pt2 files";
}

std::optional<int> count_from_environment(const char* name) {
  const char* given = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  const std::string_view text = given ? given : "";
  if (text.empty()) return std::nullopt;
  const std::optional<int> value = report::parse_number<int>(text);
  require(value && *value >= 0, "{} is '{}', which is no count", name, text);
  return value;
}

/// The Slurm job array of this process. If some tasks are resubmitted, Slurm reveals nothing about the original array.
struct SlurmArray {
  static std::optional<SlurmArray> find() {
    const std::optional<int> task = count_from_environment("SLURM_ARRAY_TASK_ID");
    if (!task) return std::nullopt;
    const int first = count_from_environment("SLURM_ARRAY_TASK_MIN").value_or(0);
    const int step = std::max(count_from_environment("SLURM_ARRAY_TASK_STEP").value_or(1), 1);
    const std::optional<int> last = count_from_environment("SLURM_ARRAY_TASK_MAX");
    const std::optional<int> count = count_from_environment("SLURM_ARRAY_TASK_COUNT");
    const int64_t spanned = last ? int64_t{*last - first} / step + 1 : count.value_or(0);
    return SlurmArray{*task, first, step, spanned, count.value_or(spanned)};
  }

  /// The number of partitions. Throws an Error unless the array looks like a whole run.
  int total() const {
    require(count > 1 && count == spanned && (first <= 1 || step > 1),
            "this Slurm array may be only some of the tasks of a run; give --total-partitions");
    return static_cast<int>(count);
  }

  /// The partition depends only on the task's number, so a resubmitted task gets the same one.
  int partition(int total) const {
    require(spanned <= total / std::gcd(step, total),
            "a task runs the partition with its number modulo {}, and two of this Slurm array may get the same; "
            "give --partition-id, or number the tasks from 0 to {}",
            total, total - 1);
    return task % total;
  }

  int task;
  int first;
  int step;
  int64_t spanned;  ///< The number of tasks that the array would have without gaps.
  int64_t count;
};

}  // namespace

bool has_suffix(std::string_view name, std::string_view suffix) {
  const auto same = [](char a, unsigned char b) { return a == std::tolower(b); };
  return name.size() >= suffix.size() && std::equal(suffix.rbegin(), suffix.rend(), name.rbegin(), same);
}

Engine::Engine(std::string given) : text(std::move(given)), name(text.substr(0, text.find(':'))) {
  require(!name.empty(), "the engine '{}' has no name", text);
  std::istringstream list(text.substr(std::min(name.size() + 1, text.size())));
  for (std::string option; std::getline(list, option, ',');) {
    const size_t equals = option.find('=');
    options.emplace_back(option.substr(0, equals), equals == std::string::npos ? "on" : option.substr(equals + 1));
  }
  if (is_fusee()) {
    parse_options(options);
    require(std::ranges::none_of(options, [](const auto& option) { return option.first == "threads"; }),
            "the engine '{}' sets threads, which is the axis --threads", text);
  } else {
    require(options.empty() || (name != "eager" && !reads_onnx()), "the engine {} takes no options", name);
  }
}

std::string Matrix::fingerprint() const {
  std::string all;
  for (const Group& group : groups) {
    for (const Key& key : group) all += describe(key) + "\n";
  }
  return fmt::format("{:016x}", hash_text(all));
}

Matrix expand(const Axes& axes) {
  std::vector<Key> configs{{}};
  // Only the configs that `has_axis` accepts get a value.
  const auto multiply = [&](std::string Key::* axis, const std::vector<std::string>& values,
                            bool (*has_axis)(const Key&) = nullptr) {
    for (const Key& config : std::exchange(configs, {})) {
      if (has_axis && !has_axis(config)) {
        configs.push_back(config);
      } else {
        for (const std::string& value : values) configs.emplace_back(config).*axis = value;
      }
    }
  };
  const bool has_lengths = !axes.prompt_tokens.empty() || !axes.reply_tokens.empty();
  multiply(&Key::accelerator, values_of(axes.accelerators, {"cpu"}));
  multiply(&Key::test, has_lengths ? values_of(axes.tests, {"prompt", "reply"}) : values_of(axes.tests, {"eval"}));
  require(!has_lengths || std::ranges::any_of(configs, &Key::generates),
          "--prompt-tokens and --reply-tokens need --test prompt or --test reply");
  multiply(&Key::prompt_tokens, values_of(axes.prompt_tokens, {"256"}), [](const Key& key) { return key.generates(); });
  multiply(&Key::reply_tokens, values_of(axes.reply_tokens, {"32"}),
           [](const Key& key) { return key.test == "reply"; });
  multiply(&Key::batch_size, values_of(axes.batch_sizes, {""}));
  multiply(&Key::shape, values_of(axes.shapes, {""}));
  multiply(&Key::threads, values_of(axes.threads, {""}));

  const std::vector<std::string> engines = values_of(axes.engines, {"eager", "fusee"});
  const std::vector<ModelName> models = selected_models(axes);
  Matrix matrix{.model_configs = models.size()};
  for (const ModelName& model : models) {
    require(is_utf8(model.name), "the name {} is not UTF-8, which a results file needs", report::printable(model.name));
    for (Key key : configs) {
      key.suite = model.suite;
      key.model = model.name;
      Group group;
      for (const std::string& engine : engines) {
        key.backend = engine;
        std::string reason = unfit_config(key);
        if (reason.empty() && &model == models.data()) ++matrix.experiment_configs;
        if (reason.empty()) reason = unfit_model(key);
        if (reason.empty()) {
          group.push_back(key);
        } else {
          matrix.left_out.emplace_back(key, reason);
        }
      }
      if (!group.empty()) matrix.groups.push_back(std::move(group));
    }
  }
  return matrix;
}

Partition Partition::find(std::optional<int> total, std::optional<int> id) {
  if (total == 1 && !id) return {};
  if (const std::optional<SlurmArray> array = total && id ? std::nullopt : SlurmArray::find()) {
    if (!total) total = array->total();
    if (!id) id = array->partition(*total);
  }
  if (!id) id = count_from_environment("JOB_COMPLETION_INDEX");
  require(total || !id, "this is partition {}, but of how many? Give --total-partitions", id.value_or(0));
  require(id || !total, "--total-partitions needs --partition-id, a Slurm array or a Kubernetes indexed job");
  const Partition partition{total.value_or(1), id.value_or(0)};
  require(partition.id >= 0 && partition.id < partition.total, "there is no partition {} of {}; they count from 0",
          partition.id, partition.total);
  return partition;
}

std::vector<Group> Partition::share_of(const Matrix& matrix) const {
  std::vector<Group> groups;
  for (size_t i = id; i < matrix.groups.size(); i += total) groups.push_back(matrix.groups[i]);
  return groups;
}

}  // namespace fusee::bench
