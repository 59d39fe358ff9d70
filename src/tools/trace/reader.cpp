#include "tools/trace/reader.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>

#include "support/error.h"
#include "support/utf8.h"
#include "tools/report/text.h"
#include "tools/trace/gzip.h"

namespace fusee::trace {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kMarker = "{\"chromium_event\":";

std::string text_of(const Json& event, const char* field) {
  const auto found = event.find(field);
  if (found == event.end() || found->is_structured()) return "";
  return found->is_string() ? found->get<std::string>() : found->dump();
}

/// Some writers put times in quotes.
std::optional<double> time_of(const Json& event, const char* field) {
  return report::parse_number<double>(text_of(event, field));
}

/// Turns trace events into spans, and skips the other kinds of event.
class Collector {
 public:
  void add(const Json& event) {
    ++events_;
    const std::string phase = text_of(event, "ph");
    if (phase != "X" && phase != "B" && phase != "E") return;
    // torch.profiler marks the length of its session in this way, on a thread that does not exist.
    if (text_of(event, "cat") == "Trace" && text_of(event, "pid") == "Spans") return;
    Interval span{text_of(event, "name"), text_of(event, "pid") + "/" + text_of(event, "tid")};
    const std::optional<double> start = time_of(event, "ts");
    require(start.has_value(), "event {} ('{}') has no number for its ts", events_, span.name);
    span.start = span.end = *start;
    if (phase == "X") {
      const std::optional<double> duration = time_of(event, "dur");
      require(duration || !event.contains("dur"), "event {} ('{}') has no number for its dur", events_, span.name);
      span.end += std::max(duration.value_or(0), 0.0);
    }
    marks_.push_back({std::move(span), phase[0]});
  }

  Recording finish() && {
    // Events need not be in order. Among equal times the file's order tells which end belongs to which beginning.
    std::ranges::stable_sort(marks_, {}, [](const Mark& mark) { return mark.span.start; });
    Recording recording;
    std::map<std::string, std::vector<size_t>> open;
    std::optional<double> last;
    for (Mark& mark : marks_) {
      last = std::max(last.value_or(mark.span.end), mark.span.end);
      std::vector<size_t>& stack = open[mark.span.thread];
      if (mark.phase == 'E') {
        close(recording, stack, mark.span);
        continue;
      }
      if (mark.phase == 'B') stack.push_back(recording.spans.size());
      recording.spans.push_back(std::move(mark.span));
    }
    for (const auto& entry : open) {
      for (const size_t index : entry.second) recording.spans[index].end = *last;
      recording.unclosed += static_cast<int>(entry.second.size());
    }
    return recording;
  }

 private:
  struct Mark {
    Interval span;
    char phase;
  };

  /// An end event closes the latest open span with the same name, or else the latest open span.
  static void close(Recording& recording, std::vector<size_t>& stack, const Interval& end) {
    constexpr size_t kReach = 64;
    if (stack.empty()) return;
    const auto farthest = stack.rbegin() + std::min(stack.size(), kReach);
    auto found = std::find_if(stack.rbegin(), farthest, [&](size_t i) { return recording.spans[i].name == end.name; });
    if (found == farthest) found = stack.rbegin();
    recording.spans[*found].end = end.start;
    stack.erase(std::next(found).base());
  }

  std::vector<Mark> marks_;
  int64_t events_ = 0;
};

/// Blanks out Python's NaN and Infinity, and the trailing comma that an appending tracer leaves. Byte offsets do not
/// change.
std::string as_strict_json(std::string_view given) {
  std::string text(given);
  size_t last = 0;  // The latest character that is not blank.
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') {
      for (++i; i < text.size() && text[i] != '"'; ++i) i += text[i] == '\\' ? 1 : 0;
    } else if (text[i] == ']' && text[last] == ',') {
      text[last] = ' ';
    } else if (text[i] == 'N' || text[i] == 'I' || text[i] == '-') {
      for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
        if (!given.substr(i).starts_with(word)) continue;
        text.replace(i, word.size(), word.size(), ' ').replace(i, 2, 2, '"');
        i += word.size() - 1;
        break;
      }
    }
    if (i < text.size() && given[i] > ' ') last = i;
  }
  return text;
}

bool ends_early(const Json::parse_error& error, std::string_view text) { return error.byte > text.size(); }

/// Streams each event to the collector, without building the whole tree. Returns whether the text is cut short.
bool read_events(std::string_view text, Collector& collector) {
  bool in_object = false;
  bool in_events = false;
  const auto visit = [&](int depth, Json::parse_event_t kind, const Json& parsed) {
    if (depth == 0 && kind == Json::parse_event_t::array_start) in_events = true;
    if (depth == 0 && kind == Json::parse_event_t::object_start) in_object = true;
    if (depth == 1 && kind == Json::parse_event_t::key) in_events = parsed == "traceEvents";
    if (!in_events || depth != (in_object ? 2 : 1) || kind != Json::parse_event_t::object_end) return true;
    collector.add(parsed);
    return false;
  };
  try {
    const Json rest = Json::parse(as_strict_json(text), visit);
    require(rest.is_array() || rest.contains("traceEvents"), "it is JSON, but has no traceEvents");
    return false;
  } catch (const Json::parse_error& error) {
    if (ends_early(error, text)) return true;
    throw;
  }
}

/// Returns whether the last event is cut short.
bool read_log(std::string_view text, Collector& collector) {
  for (size_t at = text.find(kMarker); at != std::string_view::npos; at = text.find(kMarker, at)) {
    const size_t begin = at = std::min(text.find('\n', at), text.size());
    while (text.substr(at).starts_with("\n\t")) at = std::min(text.find('\n', at + 1), text.size());
    const std::string_view payload = text.substr(begin, at - begin);
    try {
      collector.add(Json::parse(as_strict_json(payload)));
    } catch (const Json::parse_error& error) {
      if (ends_early(error, payload) && at + 1 >= text.size()) return true;
      fail("the event after line {} is not JSON", 1 + std::ranges::count(text.substr(0, begin), '\n'));
    }
  }
  return false;
}

Recording read_text(std::string_view text) {
  text = without_byte_order_mark(text);
  const size_t first = text.find_first_not_of(" \t\r\n");
  require(first != std::string_view::npos, "it is empty");
  const bool json = (text[first] == '[' || text[first] == '{') && !text.substr(first).starts_with(kMarker);
  const bool log = !json && text.find(kMarker) != std::string_view::npos;
  require(log || json, "it is neither a Chrome trace nor a TORCH_TRACE log with chromium events");
  Collector collector;
  bool cut_short = false;
  try {
    cut_short = log ? read_log(text, collector) : read_events(text, collector);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    fail("it is not valid JSON: {}", message.substr(message.find(' ') + 1));
  }
  Recording recording = std::move(collector).finish();
  require(!recording.spans.empty(), "it has no spans{}", cut_short ? " before it is cut short" : "");
  recording.cut_short = cut_short;
  return recording;
}

}  // namespace

Recording read_trace(std::string_view bytes) { return is_gzip(bytes) ? read_text(gunzip(bytes)) : read_text(bytes); }

}  // namespace fusee::trace
