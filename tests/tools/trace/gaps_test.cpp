#include "tools/trace/gaps.h"

#include "testing/graphs.h"

namespace fusee::trace {
namespace {

using test::throws;

constexpr std::string_view kEvents = R"([
  {"ph": "X", "name": "leaf", "ts": 10, "dur": 20, "pid": 1, "tid": 1, "args": {"ph": "X", "ts": 0, "dur": 900}},
  {"ph": "M", "name": "thread_name", "pid": 1},
  {"ph": "B", "name": "whole", "ts": 0, "pid": 1, "tid": 1},
  {"ph": "X", "name": "leaf", "ts": "60", "dur": 35, "pid": 1, "tid": 1},
  {"ph": "E", "ts": 100, "pid": 1, "tid": 1}])";

double percent(std::string_view text) { return account(read_trace(text).spans).gap_percent(); }

TEST(Gaps, AreWhatChildrenLeaveUncovered) {
  const Accounts accounts = account(read_trace(kEvents).spans);
  EXPECT_EQ(report::to_text(tables_of(accounts)), R"(total ms  self ms  gaps ms  count  span
   0.100    0.045    0.045      1  whole
   0.055    0.055               2    leaf

The largest gaps:
   ms  inside  after        before
0.030  whole   leaf         leaf
0.010  whole   (its start)  leaf
0.005  whole   leaf         (its end)

In gaps: 0.045 of 0.100 ms, 45.0%
)");
}

TEST(Gaps, EachThreadHasItsOwnTree) {
  EXPECT_EQ(account({{"a", "1", 0, 100}, {"b", "2", 0, 50}}).gaps, 0);
  EXPECT_EQ(account({{"a", "1", 0, 100}, {"b", "2", 0, 50}}).total, 150);
}

TEST(Gaps, RoundingDoesNotChangeTheTree) {
  const Accounts accounts = account({{"a", "", 0, 100}, {"b", "", 0, 50.5}, {"c", "", 50, 100.5}});
  EXPECT_EQ(accounts.gaps, 0);
  EXPECT_EQ(accounts.tree.at(2).depth, 1);
}

TEST(Gaps, DeepNestingNeedsNoStack) {
  std::vector<Interval> spans;
  for (int i = 0; i < 100'000; ++i) spans.push_back({"s", "", 1.0 * i, 200'000.0 - i});
  EXPECT_EQ(account(spans).gaps, 2 * 99'999);
}

TEST(Reader, TakesAnObjectAndIgnoresItsOtherLists) {
  EXPECT_EQ(percent(fmt::format(R"({{"other": [{{"ph": "X", "ts": 0, "dur": 999}}], "traceEvents": {}}})", kEvents)),
            45);
}

TEST(Reader, KeepsTheWholeEventsOfATraceThatIsCutAnywhere) {
  for (size_t length = kEvents.find("}},") + 2; length < kEvents.size(); ++length) {
    const Recording recording = read_trace(kEvents.substr(0, length));
    EXPECT_TRUE(recording.cut_short) << length;
    EXPECT_FALSE(recording.spans.empty());
  }
  const Recording open = read_trace(kEvents.substr(0, kEvents.size() - 5));
  EXPECT_EQ(open.unclosed, 1);
  EXPECT_EQ(open.spans.at(0).end, 95);
}

TEST(Reader, NamesWhatIsWrong) {
  const auto read = [](const char* text) { return [=] { read_trace(text); }; };
  EXPECT_THAT(read(" \n"), throws("it is empty"));
  EXPECT_THAT(read("hello"), throws("neither a Chrome trace nor"));
  EXPECT_THAT(read("{}"), throws("has no traceEvents"));
  EXPECT_THAT(read("[]"), throws("it has no spans"));
  EXPECT_THAT(read("[\n{oops}]"), throws("at line 2"));
  EXPECT_THAT(read(R"([{"ph": "X", "name": "a", "ts": "soon"}])"), throws("event 1 ('a') has no number for its ts"));
  EXPECT_THAT(read("\x1f\x8bnot gzip at all"), throws("gzip data is damaged"));
}

TEST(Reader, TakesWhatPythonAndItsProfilerWrite) {
  EXPECT_EQ(
      percent(R"([{"ph": "X", "name": "NaN\",]", "ts": 0, "dur": 10, "args": {"chromium_event": [NaN, -Infinity]}},
      {"ph": "X", "name": "session", "cat": "Trace", "pid": "Spans", "ts": 0, "dur": 990},
      {"ph": "X", "name": "leaf", "ts": 0, "dur": 4},
      ])"),
      60);
}

}  // namespace
}  // namespace fusee::trace
