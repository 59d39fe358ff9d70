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

  const Table table = list_losses({log}, std::span(&at_half_the_roofline, 1)).tables.at(0);
  ASSERT_EQ(table.rows.size(), 2);
  EXPECT_THAT(std::span(table.rows[0]).first(3), ElementsAre("slow kernel", "40.0%", "4.00"));
  EXPECT_THAT(std::span(table.rows[1]).first(3), ElementsAre("guards", "20.0%", "2.00"));
}

}  // namespace
}  // namespace fusee::report
