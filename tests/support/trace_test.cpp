#include "support/trace.h"

#include <thread>

#include "testing/graphs.h"

namespace fusee::trace {
namespace {

using ::testing::ElementsAre;

std::vector<Event> record(const std::function<void()>& work) {
  const auto timeline = std::make_shared<Timeline>();
  {
    const Listening listening({timeline});
    work();
  }
  const Span unheard("after");
  return timeline->events();
}

std::vector<std::string> names_of(std::vector<Event> events) {
  std::ranges::sort(events, {}, &Event::start_ns);
  std::vector<std::string> names;
  for (const Event& event : events) names.push_back(event.name);
  return names;
}

TEST(Trace, ASpanGoesOnAsTheNext) {
  const std::vector<Event> events = record([] {
    Span span("first");
    span.describe("{} nodes", 3);
    span.next("second", Kind::kKernel);
  });
  ASSERT_THAT(names_of(events), ElementsAre("first", "second"));
  EXPECT_EQ(events[0].detail, "3 nodes");
  EXPECT_EQ(events[1].detail, "");
  EXPECT_LE(events[0].end_ns(), events[1].start_ns);
  EXPECT_FALSE(active());
}

TEST(Trace, HearsOnlyTheThreadsThatItIsHandedTo) {
  const std::vector<Event> events = record([] {
    const Span span("caller");
    std::thread([] { const Span inner("stranger"); }).join();
    std::thread([handed = listeners()] {
      const Listening listening(handed);
      const Span inner("worker");
    }).join();
  });
  ASSERT_THAT(names_of(events), ElementsAre("caller", "worker"));
  EXPECT_NE(events[0].thread, events[1].thread);
}

TEST(Trace, ClosesASpanThatAnExceptionLeaves) {
  const auto failing = [] {
    const Span span("failing");
    fail("stop");
  };
  EXPECT_THAT(names_of(record([&] { EXPECT_THROW(failing(), Error); })), ElementsAre("failing"));
}

TEST(Trace, APauseSplitsALeafAndNoOtherSpan) {
  Timeline timeline;
  timeline.closed({.name = "pause", .kind = Kind::kPause, .start_ns = 300, .duration_ns = 100});
  timeline.closed({.name = "pause", .kind = Kind::kPause, .start_ns = 600, .duration_ns = 100});
  timeline.closed({.name = "leaf", .start_ns = 100, .duration_ns = 800});
  timeline.closed({.name = "pause", .kind = Kind::kPause, .start_ns = 1000, .duration_ns = 100});
  timeline.closed({.name = "parent", .start_ns = 0, .duration_ns = 2000});
  EXPECT_THAT(names_of(timeline.events()), ElementsAre("parent", "leaf", "pause", "leaf", "pause", "leaf", "pause"));
  EXPECT_EQ(timeline.events()[3].start_ns, 410);
  EXPECT_EQ(timeline.events()[3].end_ns(), 590);
}

}  // namespace
}  // namespace fusee::trace
