#include "support/call_log.h"

#include <gmock/gmock.h>

#include <map>
#include <optional>
#include <thread>

namespace fusee::calls {
namespace {

using Counts = std::map<std::string, int64_t>;

std::shared_ptr<Account> account(const char* part, bool absorbs = false) {
  return std::make_shared<Account>(Cause{part}, absorbs);
}

Counts counts_in(const Log::Period& period) {
  Counts counts;
  for (const Log::Entry& entry : period.entries) counts[entry.account->cause().part] += entry.count;
  return counts;
}

class CallLog : public ::testing::Test {
 protected:
  std::shared_ptr<Log> log_ = std::make_shared<Log>("f", account("guards"));
};

TEST_F(CallLog, KeepsTheFirstCallApartAndIgnoresWorkOutsideCalls) {
  for (int i = 0; i < 3; ++i) {
    const Charge outside(Work::kTuning);
    const Charge call(log_, log_->start);
    const Charge work(i == 0 ? Work::kCompiling : Work::kKernels);
  }
  EXPECT_EQ(counts_in(log_->periods()[0]), (Counts{{"guards", 1}, {"compiling", 1}}));
  EXPECT_EQ(counts_in(log_->periods()[1]), (Counts{{"guards", 2}, {"kernels", 2}}));
}

TEST_F(CallLog, AResetKeepsTheFirstCallAndDoesNothingBeforeIt) {
  log_->reset();
  for (int i = 0; i < 3; ++i) const Charge call(log_, account("warm-up"));
  EXPECT_FALSE(log_->periods()[1].follows_reset);
  log_->reset();
  Charge(log_, log_->start).close();
  const auto [first, later] = log_->periods();
  EXPECT_EQ(counts_in(first), (Counts{{"warm-up", 1}}));
  EXPECT_EQ(counts_in(later), (Counts{{"guards", 1}}));
  EXPECT_EQ(later.calls, 1);
  EXPECT_TRUE(later.follows_reset);
}

TEST_F(CallLog, AnInnerCallBelongsToTheOuterOneAndACompileAbsorbsIt) {
  const auto inner = std::make_shared<Log>("g", account("inner guards"));
  {
    const Charge call(log_, log_->start);
    Charge(inner, inner->start).close(account("break"));
    const Charge compile(account("compile", true));
    const Charge absorbed(inner, inner->start);
  }
  EXPECT_EQ(inner->periods()[0].calls, 0);
  EXPECT_EQ(counts_in(log_->periods()[0]), (Counts{{"guards", 1}, {"inner guards", 1}, {"break", 1}, {"compile", 1}}));
}

TEST_F(CallLog, ANewAccountInEachCallDoesNotGrowItForEver) {
  constexpr int kCalls = 10000;
  for (int call = 0; call <= kCalls; ++call) const Charge charge(log_, account("new"));
  const Log::Period later = log_->periods()[1];
  EXPECT_LT(later.entries.size(), kCalls / 2);
  int64_t count = 0;
  for (const Log::Entry& entry : later.entries) count += entry.count;
  EXPECT_EQ(count, kCalls);
}

TEST_F(CallLog, AChargeThatIsClosedLateOrElsewhereChangesNothing) {
  std::optional<Charge> late;
  {
    const Charge call(log_, log_->start);
    late.emplace(Work::kCompiling);
  }
  const Charge call(log_, log_->start);
  late.reset();
  late.emplace(Work::kKernels);
  std::thread([&] { late.reset(); }).join();
  EXPECT_EQ(current_log(), log_);
  EXPECT_EQ(log_->periods()[1].calls, 0);
}

}  // namespace
}  // namespace fusee::calls
