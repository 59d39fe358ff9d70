#include "tools/report/calls.h"

#include <algorithm>
#include <map>

#include "tools/report/json.h"
#include "tools/report/text.h"

namespace fusee::report {
namespace {

constexpr size_t kMostLosses = 3;
constexpr double kLeastLoss = 0.01;  ///< As a share of its calls.
constexpr size_t kMostCauses = 5;    ///< For each part of a call.

struct Item {
  calls::Cause cause;
  double seconds = 0;
  int64_t count = 0;

  void add(const Item& other) {
    seconds += other.seconds;
    count += other.count;
  }
};

/// All the time of one kind, such as graph breaks.
struct Part : Item {
  std::vector<Item> causes;  ///< The costliest first. Its cause is also that of the part.
};

void sort_by_time(auto& items) {
  std::ranges::stable_sort(items, std::greater(), [](const auto& item) { return item.seconds; });
}

/// The calls of a log that a report describes.
struct Summary {
  const calls::Log* log;
  std::string name;
  double first_seconds = 0;
  bool is_first = false;
  bool follows_reset = false;
  int64_t calls = 0;
  double seconds = 0;
  std::vector<Part> parts;  ///< The costliest first.

  explicit Summary(const calls::Log& log) : log(&log), name(log.name) {
    const auto [first, later] = log.periods();
    for (const calls::Log::Entry& entry : first.entries) first_seconds += static_cast<double>(entry.nanoseconds) / 1e9;
    follows_reset = later.follows_reset;
    is_first = later.calls == 0 && !follows_reset;
    calls = (is_first ? first : later).calls;
    std::map<std::string, std::map<std::string, Item>> grouped;
    for (const calls::Log::Entry& entry : (is_first ? first : later).entries) {
      const calls::Cause cause = entry.account->cause();
      Item& item = grouped[cause.part].try_emplace(cause.text, Item{cause}).first->second;
      item.add({.seconds = static_cast<double>(entry.nanoseconds) / 1e9, .count = entry.count});
    }
    for (const auto& [title, items] : grouped) {
      Part& part = parts.emplace_back();
      for (const auto& [text, item] : items) part.add(part.causes.emplace_back(item));
      sort_by_time(part.causes);
      part.cause = part.causes[0].cause;
      seconds += part.seconds;
    }
    sort_by_time(parts);
  }

  double ms_a_call(double total_seconds) const { return 1e3 * total_seconds / static_cast<double>(calls); }
};

bool is_kernels(const Part& part) { return part.cause.part == calls::account_for(calls::Work::kKernels)->cause().part; }

double kernel_seconds(const Summary& summary) {
  const auto part = std::ranges::find_if(summary.parts, is_kernels);
  return part == summary.parts.end() ? 0 : part->seconds;
}

std::vector<Summary> summarise(const Logs& logs) {
  std::vector<Summary> summaries;
  for (const std::shared_ptr<calls::Log>& log : logs) summaries.emplace_back(*log);
  std::erase_if(summaries, [](const Summary& summary) { return summary.calls == 0; });
  sort_by_time(summaries);
  // A first call is mostly a compile, which would hide what other functions lose on every call.
  std::ranges::stable_partition(summaries, [](const Summary& summary) { return !summary.is_first; });
  return summaries;
}

std::string how_often(int64_t count, int64_t calls) {
  const auto times = [](int64_t number) { return number == 1 ? "once" : fmt::format("{} times", number); };
  return count % calls == 0 ? times(count / calls) + " a call" : times(count) + " in " + count_text(calls, "call");
}

Table call_table(const Summary& summary) {
  const std::string outside = percent(summary.seconds - kernel_seconds(summary), summary.seconds);
  const std::string wall = figure(summary.ms_a_call(summary.seconds));
  Table table{
      .caption =
          summary.is_first
              ? fmt::format("{}: its only call took {} ms, {} of it outside kernels.", summary.name, wall, outside)
              : fmt::format("{}: a call takes {} ms, {} of it outside kernels. That is the mean of {} {} took {} ms.",
                            summary.name, wall, outside, count_text(summary.calls, "call"),
                            summary.follows_reset ? "since the reset. The first call" : "after the first, which",
                            figure(summary.first_seconds * 1e3)),
      .columns = {{"part"}, {"ms a call", true}, {"share", true}, {"how often"}, {"cause"}}};
  const auto add = [&](const Item& item) {
    table.rows.push_back({item.cause.part, figure(summary.ms_a_call(item.seconds)),
                          percent(item.seconds, summary.seconds), how_often(item.count, summary.calls),
                          item.cause.text});
  };
  for (const Part& part : summary.parts) {
    const size_t shown = std::min(part.causes.size(), kMostCauses);
    std::ranges::for_each(std::span(part.causes).first(shown), add);
    Item rest{{part.cause.part, count_text(part.causes.size() - shown, "other cause")}};
    for (const Item& item : std::span(part.causes).subspan(shown)) rest.add(item);
    if (shown < part.causes.size()) add(rest);
  }
  return table;
}

struct Loss {
  calls::Cause cause;
  std::string subject;
  double seconds = 0;  ///< In all calls.
  double ms_a_call = 0;
  double share = 0;
};

void add_losses_outside_kernels(const Summary& summary, std::vector<Loss>& losses) {
  for (const Part& part : summary.parts) {
    if (is_kernels(part)) continue;
    const std::string causes = part.causes.size() > 1 ? fmt::format(", for {} causes", part.causes.size()) : "";
    losses.push_back({.cause = part.cause,
                      .subject = fmt::format("in {}, {}{}", summary.name, how_often(part.count, summary.calls), causes),
                      .seconds = part.seconds,
                      .ms_a_call = summary.ms_a_call(part.seconds),
                      .share = part.seconds / summary.seconds});
  }
}

/// Kernels are timed apart from calls, so their losses are scaled to the time that their caller spent in kernels. With
/// no caller, they are taken as one call.
void add_losses_in_kernels(const Summary* caller, std::span<const KernelRow> kernels, std::vector<Loss>& losses) {
  double timed = 0;
  for (const KernelRow& row : kernels) timed += row.calls * row.seconds();
  const double in_kernels = caller ? kernel_seconds(*caller) : timed;
  const double in_calls = caller ? caller->seconds : timed;
  const int64_t calls = caller ? caller->calls : 1;
  for (const KernelRow& row : kernels) {
    const double lost = row.calls * (row.seconds() - row.roofline_seconds);
    if (row.seconds() <= 0 || lost <= 0) continue;
    const double seconds = in_kernels * lost / timed;
    const std::string remedy =
        row.raced ? "Tuning has found no faster config. Less work would help: smaller sizes, or weights in fewer bits."
                  : "Tuning has not tried its other configs yet. With effort=max it does so at once.";
    losses.push_back({.cause = {"slow kernel",
                                fmt::format("it runs at {} of the roofline, on {}",
                                            percent(row.roofline_seconds, row.seconds()), row.shapes),
                                remedy},
                      .subject = fmt::format("{} ({})", row.name, ops_text(row)),
                      .seconds = seconds,
                      .ms_a_call = 1e3 * seconds / static_cast<double>(calls),
                      .share = seconds / in_calls});
  }
}

}  // namespace

Listing list_calls(const Logs& logs) {
  Listing listing;
  Json json = Json::array();
  for (const Summary& summary : summarise(logs)) {
    listing.tables.push_back(call_table(summary));
    Json parts = Json::array();
    for (const Part& part : summary.parts) {
      for (const Item& item : part.causes) {
        parts.push_back({{"part", item.cause.part},
                         {"ms", summary.ms_a_call(item.seconds)},
                         {"count", item.count},
                         {"cause", item.cause.text},
                         {"remedy", item.cause.remedy}});
      }
    }
    json.push_back({{"name", summary.name},
                    {"first_ms", summary.first_seconds * 1e3},
                    {"later_calls", summary.is_first ? 0 : summary.calls},
                    {"ms", summary.ms_a_call(summary.seconds)},
                    {"parts", parts}});
  }
  if (listing.tables.empty()) listing.tables.push_back({"There is no call to report."});
  listing.json = dump(json);
  return listing;
}

Listing list_losses(const Logs& logs, std::span<const KernelRow> kernels, const Logs& callers) {
  std::vector<Summary> summaries = summarise(logs);
  if (!summaries.empty() && !summaries[0].is_first) std::erase_if(summaries, std::mem_fn(&Summary::is_first));
  std::vector<Loss> losses;
  for (const Summary& summary : summaries) {
    add_losses_outside_kernels(summary, losses);
    std::vector<KernelRow> own;
    std::ranges::copy_if(kernels, std::back_inserter(own),
                         [&](const KernelRow& row) { return callers.at(row.graph).get() == summary.log; });
    add_losses_in_kernels(&summary, own, losses);
  }
  if (summaries.empty()) add_losses_in_kernels(nullptr, kernels, losses);
  std::erase_if(losses, [](const Loss& loss) { return !(loss.share >= kLeastLoss); });
  sort_by_time(losses);
  losses.resize(std::min(losses.size(), kMostLosses));

  Table table{.columns = {{"largest losses"},
                          {"share", true},
                          {"ms a call", true},
                          {"where"},
                          {.title = "cause", .stacked = true},
                          {.title = "remedy", .stacked = true}}};
  Json json = Json::array();
  for (const Loss& loss : losses) {
    table.rows.push_back({loss.cause.part, percent(loss.share, 1), figure(loss.ms_a_call), loss.subject,
                          loss.cause.text, loss.cause.remedy});
    json.push_back({{"part", loss.cause.part},
                    {"share", loss.share},
                    {"ms", loss.ms_a_call},
                    {"where", loss.subject},
                    {"cause", loss.cause.text},
                    {"remedy", loss.cause.remedy}});
  }
  if (losses.empty()) {
    table.caption = fmt::format("Nothing {}loses as much as {:g}% of a call.",
                                kernels.empty() ? "outside kernels " : "", 100 * kLeastLoss);
  }
  return {{std::move(table)}, dump(json)};
}

}  // namespace fusee::report
