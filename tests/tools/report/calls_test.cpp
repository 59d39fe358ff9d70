#include "tools/report/calls.h"

#include <gmock/gmock.h>

namespace fusee::report {
namespace {

using ::testing::ElementsAre;

TEST(Losses, AKernelsLossIsScaledToTheTimeThatCallsSpentInKernels) {
  const auto log = std::make_shared<calls::Log>("f", std::make_shared<calls::Account>(calls::Cause{"guards"}));
  for (int call = 0; call < 3; ++call)
    log->add_call({{log->start, 2'000'000, 1}, {calls::account_for(calls::Work::kKernels), 8'000'000, 1}});
  const KernelRow at_half_the_roofline{.calls = 2, .roofline_seconds = 1e-4, .timings = {{.seconds = 2e-4}}};

  const Table table = list_losses({log}, std::span(&at_half_the_roofline, 1), {log}).tables.at(0);
  ASSERT_EQ(table.rows.size(), 2);
  EXPECT_THAT(std::span(table.rows[0]).first(3), ElementsAre("slow kernel", "40.0%", "4.00"));
  EXPECT_THAT(std::span(table.rows[1]).first(3), ElementsAre("guards", "20.0%", "2.00"));
}

TEST(Losses, AKernelThatTheCallsDidNotRunLosesNothing) {
  const auto start = std::make_shared<calls::Account>(calls::Cause{"guards"});
  const auto called = std::make_shared<calls::Log>("called", start);
  const auto idle = std::make_shared<calls::Log>("idle", start);
  called->add_call({{calls::account_for(calls::Work::kKernels), 8'000'000, 1}});
  const std::array<KernelRow, 2> kernels{{
      {.name = "never", .calls = 1, .roofline_seconds = 1e-4, .timings = {{.seconds = 1}}, .graph = 0},
      {.name = "often", .calls = 1, .roofline_seconds = 1e-4, .timings = {{.seconds = 2e-4}}, .graph = 1},
  }};

  const Table table = list_losses({idle, called}, kernels, {idle, called}).tables.at(0);
  ASSERT_EQ(table.rows.size(), 1);
  EXPECT_THAT(std::span(table.rows[0]).first(4), ElementsAre("slow kernel", "50.0%", "4.00", "often ()"));
}

}  // namespace
}  // namespace fusee::report
