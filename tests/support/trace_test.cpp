#include "support/trace.h"

#include <thread>

#include "testing/graphs.h"

namespace fusee::test {
namespace {

TEST(Trace, RecordsOnlyBetweenStartAndStop) {
  {
    const trace::Span before("before");
  }
  trace::start();
  {
    const trace::Span during("during", "detail");
  }
  const std::vector<trace::Event> events = trace::stop();
  {
    const trace::Span after("after");
  }
  ASSERT_EQ(events.size(), 1);
  EXPECT_EQ(events[0].name, "during");
  EXPECT_EQ(events[0].detail, "detail");
  EXPECT_TRUE(trace::stop().empty());
}

TEST(Trace, RecordsOtherThreadsAndSpansLeftByAnException) {
  const auto failing = [] {
    const trace::Span span("failing");
    std::thread([] { const trace::Span inner("worker"); }).join();
    fail("stop");
  };
  trace::start();
  EXPECT_THROW(failing(), Error);
  const std::vector<trace::Event> events = trace::stop();
  ASSERT_EQ(events.size(), 2);
  EXPECT_EQ(events[0].name, "worker");
  EXPECT_EQ(events[1].name, "failing");
  EXPECT_NE(events[0].thread, events[1].thread);
}

}  // namespace
}  // namespace fusee::test
