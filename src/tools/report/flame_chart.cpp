// The report page's flame chart of a first call, as HTML boxes.
#include <algorithm>
#include <map>

#include "tools/report/charts.h"
#include "tools/report/table.h"

namespace fusee::report {
namespace {

constexpr size_t kMostBoxes = 6000;
constexpr int kRowPixels = 19;

/// Shifts the spans so that they start at 0 and leave no idle time. Returns the time at which the last one ends.
int64_t remove_idle_time(std::vector<trace::Event>& spans) {
  int64_t removed = 0;
  int64_t end = 0;
  for (trace::Event& span : spans) {
    removed = std::max(removed, span.start_ns - end);
    span.start_ns -= removed;
    end = std::max(end, span.end_ns());
  }
  return end;
}

/// A browser is slow with more boxes than kMostBoxes, so the shortest spans are not drawn.
int64_t shortest_drawn(const std::vector<trace::Event>& spans) {
  if (spans.size() <= kMostBoxes) return 0;
  std::vector<int64_t> durations;
  for (const trace::Event& span : spans) durations.push_back(span.duration_ns);
  std::ranges::nth_element(durations, durations.begin() + kMostBoxes, std::greater());
  return durations[kMostBoxes] + 1;
}

struct Lane {
  std::string boxes;
  std::vector<int64_t> open_until;
  size_t rows = 0;

  void add(const trace::Event& span, double total_ns) {
    while (!open_until.empty() && open_until.back() <= span.start_ns) open_until.pop_back();
    const auto start = static_cast<double>(span.start_ns);
    const auto duration = static_cast<double>(span.duration_ns);
    const std::string title =
        fmt::format("{}: {} ms{}{}", span.name, figure(duration / 1e6), span.detail.empty() ? "" : ", ", span.detail);
    boxes += fmt::format(R"(<div class="{}" style="left:{:.5f}%;width:{:.5f}%;top:{}px" title="{}">{}</div>)",
                         to_string(span.kind), 100 * start / total_ns, 100 * duration / total_ns,
                         open_until.size() * kRowPixels, html_text(title), html_text(span.name));
    boxes += '\n';
    open_until.push_back(span.end_ns());
    rows = std::max(rows, open_until.size());
  }
};

}  // namespace

std::string flame_chart(std::vector<trace::Event> spans) {
  std::ranges::sort(spans, {}, [](const trace::Event& span) { return std::pair(span.start_ns, -span.duration_ns); });
  const auto total_ns = static_cast<double>(remove_idle_time(spans));
  if (total_ns == 0) return "<p>Nothing was timed.</p>\n";

  const int64_t shortest = shortest_drawn(spans);
  std::map<int64_t, size_t> lane_of;
  std::vector<Lane> lanes;
  for (const trace::Event& span : spans) {
    if (span.duration_ns < shortest) continue;
    const size_t lane = lane_of.try_emplace(span.thread, lanes.size()).first->second;
    lanes.resize(lane_of.size());
    lanes[lane].add(span, total_ns);
  }

  std::string html = fmt::format(
      R"(<p>{} ms from left to right, with a lane for each thread. Click a span to zoom in on it, and again to zoom out.
<span class="key torch">PyTorch</span> <span class="key fusee">Fusee</span> <span class="key op">op</span>
<span class="key kernel">kernel</span> <span class="key measurement">measurement</span></p>
<div id="flame"><div>
)",
      figure(total_ns / 1e6));
  for (const Lane& lane : lanes) {
    html += fmt::format("<div class=\"lane\" style=\"height:{}px\">\n{}</div>\n", lane.rows * kRowPixels, lane.boxes);
  }
  return html + "</div></div>\n";
}

}  // namespace fusee::report
