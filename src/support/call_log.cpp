#include "support/call_log.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "support/fork.h"

namespace fusee::calls {
namespace {

using Clock = std::chrono::steady_clock;

/// The call that a thread is in. It is added to its log when it ends.
struct ThreadCall {
  std::shared_ptr<Log> log;  ///< Null between calls.
  int64_t number = 0;
  std::vector<Log::Entry> entries;
  size_t current = 0;
  Clock::time_point since;

  void stop_clock() {
    const Clock::time_point now = Clock::now();
    entries[current].nanoseconds += std::chrono::nanoseconds(now - std::exchange(since, now)).count();
  }

  Log::Entry& enter(const std::shared_ptr<Account>& account) {
    current = std::ranges::find(entries, account, &Log::Entry::account) - entries.begin();
    if (current == entries.size()) entries.push_back({account});
    return entries[current];
  }
};

thread_local ThreadCall thread_call;

/// In the order of Work. They are never destroyed, since a thread may still run during exit().
const auto& kAccounts = *new std::array{
    std::make_shared<Account>(Cause{"kernels"}),
    std::make_shared<Account>(Cause{"binding", "checking the inputs and weights, and allocating the outputs",
                                    "Each graph pays this once. Compile a larger function, or give a call more work."}),
    std::make_shared<Account>(
        Cause{"compiling", "the first compile of a graph", "It happens once. Warm up with a call of each kind."}, true),
    std::make_shared<Account>(Cause{"packing", "packing the frozen weights, once for each graph and after each change",
                                    "Nothing, unless the weights keep changing: then turn freeze off."},
                              true),
    std::make_shared<Account>(Cause{"tuning", "measuring configs and fusions",
                                    "The results are stored. With the default effort, calls do not wait for them."},
                              true),
};

/// A log keeps this many accounts apart, so that a program which makes a new one in each call does not grow it.
constexpr size_t kMostAccounts = 4096;
const auto& kOtherCauses = *new std::shared_ptr(std::make_shared<Account>(
    Cause{"other", "more causes than a log keeps apart", "Compile each function once, and not in each call."}));

}  // namespace

Cause Account::cause() const {
  const BriefLock lock(mutex_);
  return cause_;
}

void Account::set_cause(Cause cause) {
  const BriefLock lock(mutex_);
  cause_ = std::move(cause);
}

const std::shared_ptr<Account>& account_for(Work work) { return kAccounts[static_cast<size_t>(work)]; }

void Log::add_call(const std::vector<Entry>& entries) {
  const BriefLock lock(mutex_);
  if (calls_++ == 0) {
    first_ = entries;
    return;
  }
  for (const Entry& entry : entries) {
    const bool has_room = later_.size() < kMostAccounts || later_.contains(entry.account.get());
    const std::shared_ptr<Account>& account = has_room ? entry.account : kOtherCauses;
    Entry& total = later_[account.get()];
    if (!total.account) total.account = account;
    total.nanoseconds += entry.nanoseconds;
    total.count += entry.count;
  }
}

void Log::reset() {
  const BriefLock lock(mutex_);
  if (calls_ == 0) return;
  calls_ = 1;
  was_reset_ = true;
  later_.clear();
}

std::array<Log::Period, 2> Log::periods() const {
  const BriefLock lock(mutex_);
  std::array<Period, 2> periods{{{std::min<int64_t>(calls_, 1), first_}, {std::max<int64_t>(calls_ - 1, 0)}}};
  periods[1].follows_reset = was_reset_;
  for (const auto& [account, entry] : later_) periods[1].entries.push_back(entry);
  return periods;
}

std::shared_ptr<Log> current_log() { return thread_call.log; }

Charge::Charge(const std::shared_ptr<Account>& account) { open(account); }

Charge::Charge(const std::shared_ptr<Log>& log, const std::shared_ptr<Account>& account) {
  ThreadCall& call = thread_call;
  if (call.log) {
    open(account);
    return;
  }
  call.log = log;
  thread_ = &call;
  call_ = ++call.number;
  ++call.enter(account).count;
  call.since = Clock::now();
}

void Charge::open(const std::shared_ptr<Account>& account) {
  ThreadCall& call = thread_call;
  if (!call.log || call.entries[call.current].account->absorbs || call.entries[call.current].account == account) return;
  previous_ = call.entries[call.current].account;
  thread_ = &call;
  call_ = call.number;
  call.stop_clock();
  ++call.enter(account).count;
}

void Charge::close(const std::shared_ptr<Account>& next) {
  if (thread_ == nullptr) return;
  ThreadCall& call = thread_call;
  // Python may drop a charge on another thread, or after its call has ended.
  if (std::exchange(thread_, nullptr) != &call || call_ != call.number || !call.log) return;
  call.stop_clock();
  if (previous_) {
    call.enter(next ? next : previous_).count += next ? 1 : 0;
    return;
  }
  std::exchange(call.log, nullptr)->add_call(call.entries);
  call.entries.clear();
}

}  // namespace fusee::calls
