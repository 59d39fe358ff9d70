#include "tools/report/listing.h"

#include <algorithm>

#include "tools/report/json.h"
#include "tools/report/text.h"

namespace fusee::report {
namespace {

double billions(double amount, double seconds) { return amount / seconds / 1e9; }

/// "module 0", "modules 0 and 1", or "modules 0, 2 and 9 others". The noun is there since a name may be a bare number.
std::string modules_text(const std::vector<std::string>& modules) {
  constexpr size_t kRoomForNames = 32;
  if (modules.size() <= 1) return modules.empty() ? "" : "module " + modules[0];
  std::string names = modules[0];
  for (size_t i = 1; i + 1 < modules.size(); ++i) {
    if (names.size() + modules[i].size() > kRoomForNames)
      return fmt::format("modules {} and {} others", names, modules.size() - i);
    names += ", " + modules[i];
  }
  return fmt::format("modules {} and {}", names, modules.back());
}

std::string describe_platform(const KernelReport& report, const CompileSettings& settings) {
  const std::string threads = settings.target.is_gpu() ? "" : ", " + count_text(settings.threads, "thread");
  return fmt::format("{}, {}{}. Roofline: {} GFLOP/s, and {} GB/s from memory.", report.device,
                     to_string(settings.target.isa), threads, figure(report.roofline.flops / 1e9),
                     figure(report.roofline.memory_bytes_per_second / 1e9));
}

struct Totals {
  double seconds = 0;
  double roofline_seconds = 0;
  double raced_seconds = 0;

  explicit Totals(const std::vector<KernelRow>& rows) {
    for (const KernelRow& row : rows) {
      seconds += row.calls * row.seconds();
      if (row.seconds() > 0) roofline_seconds += row.calls * row.roofline_seconds;
      if (row.raced) raced_seconds += row.calls * row.seconds();
    }
  }
};

Table kernel_table(const std::vector<KernelRow>& rows, double model_seconds) {
  Table table{.columns = {{"kernel"},
                          {"calls", true},
                          {"ms a call", true},
                          {"share", true},
                          {"GB/s", true},
                          {"GFLOP/s", true},
                          {"roofline", true},
                          {"ops"},
                          {.title = "module", .stacked = true},
                          {.title = "shapes", .stacked = true}}};
  for (const KernelRow& row : rows) {
    const double seconds = row.seconds();
    const auto timed = [&](std::string text) { return seconds > 0 ? std::move(text) : "-"; };
    table.rows.push_back(
        {row.name, std::to_string(row.calls), timed(figure(seconds * 1e3)),
         timed(percent(row.calls * seconds, model_seconds)), timed(figure(billions(row.traffic.bytes(), seconds))),
         timed(figure(billions(row.traffic.flops, seconds))), timed(percent(row.roofline_seconds, seconds)),
         ops_text(row), modules_text(row.modules), row.shapes});
  }
  return table;
}

const tune::Footprint& footprint_of(const KernelRow& row, const tune::Timing& timing) {
  return row.footprints[&timing - row.timings.data()];
}

Json kernel_json(const KernelRow& row, bool all_configs) {
  Json configs = Json::array();
  for (const tune::Timing& timing : row.timings) {
    if (!all_configs && timing.config != row.config) continue;
    configs.push_back({{"config", timing.config},
                       {"ms", timing.seconds * 1e3},
                       {"gbps", billions(row.traffic.bytes(), timing.seconds)},
                       {"gflops", billions(row.traffic.flops, timing.seconds)},
                       {"registers", timing.registers},
                       {"spills", timing.spills},
                       {"shared_bytes", row.footprints.empty() ? 0 : footprint_of(row, timing).shared_bytes},
                       {"chosen", timing.config == row.config}});
  }
  return {{"name", row.name},     {"ops", row.ops},     {"modules", row.modules},
          {"shapes", row.shapes}, {"calls", row.calls}, {"configs", configs}};
}

std::string nothing_listed(std::string_view noun, const Request& request) {
  return request.filter.empty() ? fmt::format("There is no {}.", noun) : fmt::format("No {} matches the filter.", noun);
}

}  // namespace

std::string ops_text(const KernelRow& row) {
  constexpr std::string_view kUsualOverload = ".default";
  std::string text;
  for (std::string_view op : row.ops) {
    if (op.ends_with(kUsualOverload)) op.remove_suffix(kUsualOverload.size());
    text += fmt::format("{}{}", text.empty() ? "" : ", ", op);
  }
  return text;
}

Table config_table(const KernelRow& row) {
  Table table{.caption = fmt::format("{}: {}", row.name, ops_text(row)),
              .columns = {{""},
                          {"config"},
                          {"ms", true},
                          {"±", true},
                          {"GB/s", true},
                          {"GFLOP/s", true},
                          {"registers", true},
                          {"spills", true},
                          {"code bytes", true},
                          {"compile ms", true}}};
  if (!row.footprints.empty()) table.columns.insert(table.columns.end(), {{"shared bytes", true}, {"occupancy", true}});
  for (const tune::Timing& timing : row.timings) {
    table.rows.push_back({timing.config == row.config ? "*" : "", timing.config, figure(timing.seconds * 1e3),
                          percent(timing.error, timing.seconds), figure(billions(row.traffic.bytes(), timing.seconds)),
                          figure(billions(row.traffic.flops, timing.seconds)), std::to_string(timing.registers),
                          std::to_string(timing.spills), std::to_string(timing.code_bytes),
                          figure(timing.compile_seconds * 1e3)});
    if (row.footprints.empty()) continue;
    table.rows.back().push_back(std::to_string(footprint_of(row, timing).shared_bytes));
    table.rows.back().push_back(percent(footprint_of(row, timing).occupancy, 1));
  }
  return table;
}

std::string Request::prefix(size_t graph) const { return graphs.size() > 1 ? fmt::format("graph_{}/", graph) : ""; }

KernelListing list_kernels(const Request& request, bool all_configs) {
  const auto matches = compile_filter(request.filter);
  const auto wanted = [&](const KernelRow& row) {
    return matches(row.name) || std::ranges::any_of(row.ops, matches) || std::ranges::any_of(row.modules, matches);
  };
  KernelListing listing;
  std::vector<KernelRow>& rows = listing.rows;
  std::string platform;
  for (size_t graph = 0; graph < request.graphs.size(); ++graph) {
    const auto named = [&](KernelRow row) {
      row.name.insert(0, request.prefix(graph));
      row.graph = graph;
      return row;
    };
    const auto searched = [&](const KernelRow& row) { return all_configs && wanted(named(row)); };
    const KernelReport report = report_kernels(*request.graphs[graph], searched, *request.executor, request.observer);
    for (const KernelRow& row : report.rows) rows.push_back(named(row));
    platform = describe_platform(report, request.graphs[graph]->settings());
    listing.roofline = report.roofline;
    listing.memory.push_back(report.memory);
  }
  const Totals totals(rows);
  std::erase_if(rows, std::not_fn(wanted));
  std::ranges::stable_sort(rows, std::greater(), [](const KernelRow& row) { return row.calls * row.seconds(); });

  listing.tables = {kernel_table(rows, totals.seconds)};
  listing.tables[0].caption = rows.empty() ? nothing_listed("kernel", request) : platform;
  if (totals.seconds > 0) {
    listing.tables.push_back(
        {fmt::format("All the kernels take {} ms, at {} of the roofline. Kernels that were tuned make up {} of "
                     "that time.",
                     figure(totals.seconds * 1e3), percent(totals.roofline_seconds, totals.seconds),
                     percent(totals.raced_seconds, totals.seconds))});
  }
  for (const KernelRow& row : rows) {
    if (row.seconds() == 0) listing.tables.push_back({fmt::format("{} was not timed: {}.", row.name, row.failure)});
  }
  listing.overview = listing.tables;
  Json json = Json::array();
  for (const KernelRow& row : rows) {
    if (all_configs) listing.tables.push_back(config_table(row));
    json.push_back(kernel_json(row, all_configs));
  }
  listing.json = dump(json);
  return listing;
}

Listing list_fusions(const Request& request, bool measure) {
  const auto matches = compile_filter(request.filter);
  const auto wanted = [&](const FusionRow& row) {
    return matches(row.producer) || matches(row.consumer) || matches(std::string(row.kind));
  };
  Table table{.columns = {{"kind"},
                          {"count", true},
                          {"separate ms", true},
                          {"fused ms", true},
                          {"ratio", true},
                          {"fused"},
                          {"producer"},
                          {.title = "consumer", .stacked = true},
                          {.title = "reason", .stacked = true}}};
  Json json = Json::array();
  for (const std::shared_ptr<Compilation>& graph : request.graphs) {
    for (const FusionRow& row : report_fusions(*graph, wanted, measure, *request.executor, request.observer)) {
      const tune::FusionRecord times = row.measured.value_or(tune::FusionRecord{false, 1, 1});
      const auto text = [&](double value) { return row.measured ? figure(value) : "-"; };
      const auto number = [&](double value) { return row.measured ? Json(value) : Json(); };
      table.rows.push_back({std::string(row.kind), std::to_string(row.count), text(times.separate_seconds * 1e3),
                            text(times.fused_seconds * 1e3), text(times.fused_seconds / times.separate_seconds),
                            row.fused ? "yes" : "no", row.producer, row.consumer, row.reason});
      json.push_back({{"producer", row.producer},
                      {"consumer", row.consumer},
                      {"separate_ms", number(times.separate_seconds * 1e3)},
                      {"fused_ms", number(times.fused_seconds * 1e3)},
                      {"fused", row.fused},
                      {"reason", row.reason}});
    }
  }
  if (table.rows.empty()) table.caption = nothing_listed("fusion candidate", request);
  return {{std::move(table)}, dump(json)};
}

}  // namespace fusee::report
