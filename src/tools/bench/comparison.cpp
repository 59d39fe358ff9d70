#include "tools/bench/comparison.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <numeric>
#include <set>
#include <tuple>
#include <unordered_map>

#include "support/error.h"

namespace fusee::bench {
namespace {

Estimate mean_of(std::span<const double> samples) {
  const auto count = static_cast<double>(samples.size());
  const double mean = std::accumulate(samples.begin(), samples.end(), 0.0) / count;
  double squares = 0;
  for (const double sample : samples) squares += (sample - mean) * (sample - mean);
  return {mean, count > 1 ? std::sqrt(squares / (count - 1)) : 0};
}

std::optional<Estimate> time_of(const Record& record, bool compile_time) {
  constexpr size_t kWarmUps = 3;
  const size_t count = record.total_time.size();
  if (!record.good()) return std::nullopt;
  // A single sample includes the compile time. PyTorch/XLA's aggregator uses it anyway, so it is kept for XLA's
  // records.
  if (count < 2 && (compile_time || !record.from_xla)) return std::nullopt;
  if (!compile_time) return mean_of(std::span(record.per_iter_time).subspan(std::min(kWarmUps, count - 1)));
  const double extra = record.total_time[0] - mean_of(std::span(record.total_time).subspan(1)).value;
  return extra > 0 ? std::optional(Estimate{extra}) : std::nullopt;
}

Estimate ratio(const Estimate& a, const Estimate& b) {
  return {a.value / b.value, a.value / b.value * std::hypot(a.error / a.value, b.error / b.value)};
}

bool is_selected(const Record& record, const Selection& selection) {
  const auto same_letter = [](unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); };
  return record.key.test == selection.test &&
         (selection.accelerator.empty() || record.key.accelerator == selection.accelerator ||
          !std::ranges::search(record.accelerator_model, selection.accelerator, same_letter).empty());
}

std::vector<std::string> backends_of(const std::vector<const Record*>& records) {
  std::vector<std::string> backends;
  for (const Record* record : records) {
    if (std::ranges::count(backends, record->key.backend) == 0) backends.push_back(record->key.backend);
  }
  std::ranges::stable_partition(backends, [](const std::string& backend) { return backend == "eager"; });
  return backends;
}

/// Maps each record's timestamp to the timestamp of its run. Partitions of one matrix that started at different times
/// are one run, until a partition repeats.
std::map<double, double> runs_of(std::span<const Record> records) {
  std::map<double, std::map<std::string_view, std::set<int>>> partitions;
  for (const Record& record : records) partitions[record.timestamp][record.matrix].insert(record.partition);
  std::map<double, double> runs;
  std::map<std::string_view, std::pair<double, std::set<int>>> open;
  for (const auto& [timestamp, matrices] : partitions) {
    runs[timestamp] = timestamp;
    for (const auto& [matrix, ids] : matrices) {
      if (matrix.empty()) continue;
      std::pair<double, std::set<int>>& run = open[matrix];
      if (run.second.empty() || std::ranges::any_of(ids, [&](int id) { return run.second.contains(id); }))
        run = {timestamp, {}};
      run.second.insert(ids.begin(), ids.end());
      runs[timestamp] = std::min(runs[timestamp], run.first);
    }
  }
  return runs;
}

/// The selected records, grouped by workload and back end.
struct Series {
  struct Result {
    const Record* record = nullptr;
    std::optional<Estimate> time;
  };
  /// Results by the timestamp of their run. Within a run, a success replaces any failure before or after it.
  using History = std::map<double, Result>;

  Series(std::span<const Record> records, const Selection& selection) : backends(selection.backends) {
    std::vector<const Record*> selected;
    for (const Record& record : records) {
      if (is_selected(record, selection)) selected.push_back(&record);
    }
    from_xla = std::ranges::any_of(records, &Record::from_xla);
    for (const std::string& backend : backends) {
      const auto is_of_it = [&](const Record* record) { return record->key.backend == backend; };
      if (selected.empty() || std::ranges::any_of(selected, is_of_it)) continue;
      fail("no {} result is of the back end '{}'; they are of {}", selection.test, backend,
           fmt::join(backends_of(selected), ", "));
    }
    if (backends.empty())
      backends = from_xla ? std::vector<std::string>{"inductor", "openxla+dynamo"} : backends_of(selected);
    const std::map<double, double> runs = runs_of(records);
    std::unordered_map<std::string, size_t> places;
    std::map<std::string_view, std::string_view> devices;
    for (const Record* record : selected) {
      const Key& key = record->key;
      const size_t backend = std::ranges::find(backends, key.backend) - backends.begin();
      if (backend == backends.size()) continue;
      // A process that fails may not have learned its device's name.
      if (!record->accelerator_model.empty()) devices[key.accelerator] = record->accelerator_model;
      const std::string workload =
          fmt::format("{}\n{}\n{}\n{}\n{}\n{}\n{}\n{}", key.model, key.accelerator, devices[key.accelerator],
                      key.batch_size, key.shape, key.threads, key.prompt_tokens, key.reply_tokens);
      const auto [place, is_new] = places.emplace(workload, workloads.size());
      if (is_new) workloads.emplace_back(backends.size());
      Result& result = workloads[place->second][backend][runs.at(record->timestamp)];
      if (record->good() || !result.time) result = {record, time_of(*record, selection.compile_time)};
    }
  }

  bool from_xla = false;
  std::vector<std::string> backends;
  std::vector<std::vector<History>> workloads;  ///< Indexed by workload, and then by back end.
};

const Series::Result* first_with_a_time(const auto& begin, const auto& end) {
  const auto found = std::find_if(begin, end, [](const auto& entry) { return entry.second.time.has_value(); });
  return found == end ? nullptr : &found->second;
}

}  // namespace

Estimate geometric_mean(std::span<const Estimate> values) {
  if (values.size() == 1) return values[0];
  double logarithms = 0;
  double squares = 0;
  for (const Estimate& each : values) {
    logarithms += std::log(each.value);
    squares += std::pow(each.error / each.value, 2);
  }
  const auto count = static_cast<double>(values.size());
  const double mean = std::exp(logarithms / count);
  return {mean, mean / count * std::sqrt(squares)};
}

Comparison compare(std::span<const Record> records, const Selection& selection) {
  const Series series(records, selection);
  Comparison comparison{series.backends};
  using ByModel = std::map<std::string_view, std::vector<Estimate>>;
  std::map<double, std::map<size_t, ByModel>> ratios;
  std::vector<std::tuple<double, size_t, std::string_view>> wrong;
  for (const std::vector<Series::History>& histories : series.workloads) {
    const Series::History& first = histories[0];
    const Series::Result* baseline = selection.latest_baseline ? first_with_a_time(first.rbegin(), first.rend())
                                                               : first_with_a_time(first.begin(), first.end());
    for (size_t backend = 0; backend < histories.size(); ++backend) {
      for (const auto& [run, result] : histories[backend]) {
        const Record& record = *result.record;
        if (baseline && result.time) {
          ratios[run][backend][record.key.model].push_back(ratio(*baseline->time, *result.time));
          continue;
        }
        const char* reason = record.wrong     ? "wrong"
                             : !record.good() ? "failed"
                             : result.time    ? "no baseline"
                                              : "no time";
        comparison.left_out.insert(fmt::format("{} ({})", describe(record.key), reason));
        if (record.wrong) wrong.emplace_back(run, backend, record.key.model);
        // An empty entry hides the earlier runs. After a failure XLA's aggregator shows the previous run instead.
        if (record.wrong || (!record.good() && !series.from_xla)) ratios[run][backend];
      }
    }
  }
  for (const auto& [run, backend, model] : wrong) ratios[run][backend].erase(model);
  for (const auto& [timestamp, by_backend] : ratios) {
    Run& run =
        comparison.runs.emplace_back(Run{timestamp, std::vector<std::optional<Speedups>>(series.backends.size())});
    for (const auto& [backend, by_model] : by_backend) {
      Speedups& speedups = run.speedups[backend].emplace();
      for (const auto& [model, each] : by_model) speedups.emplace_hint(speedups.end(), model, geometric_mean(each));
    }
  }
  return comparison;
}

Regressions find_regressions(std::span<const Record> records, const Selection& selection, double percent) {
  Regressions regressions;
  for (const std::vector<Series::History>& histories : Series(records, selection).workloads) {
    for (const Series::History& history : histories) {
      if (history.size() < 2) continue;
      const Series::Result& now = history.rbegin()->second;
      const Series::Result* before = selection.latest_baseline
                                         ? first_with_a_time(std::next(history.rbegin()), history.rend())
                                         : first_with_a_time(history.begin(), std::prev(history.end()));
      if (!before || (now.record->good() && !now.time && !selection.compile_time)) continue;
      ++regressions.compared;
      const std::string name = describe(now.record->key);
      if (!now.record->good())
        regressions.found.push_back(name + (now.record->wrong ? " now gives a wrong result" : " now fails"));
      const Estimate slowdown = now.time ? ratio(*now.time, *before->time) : Estimate();
      if (slowdown.value - slowdown.error <= 1 + percent / 100) continue;
      regressions.found.push_back(
          fmt::format("{} takes {:.1f}% ± {:.1f}% longer", name, 100 * (slowdown.value - 1), 100 * slowdown.error));
    }
  }
  return regressions;
}

}  // namespace fusee::bench
