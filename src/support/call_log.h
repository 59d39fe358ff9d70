// Where the wall time of calls goes. While a thread is in a call, each moment is charged to one account: the kernels, a
// compile, a copy, a graph break and so on. A change of account reads the clock once, so the log is always on.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

namespace fusee::calls {

/// What a report says of some time.
struct Cause {
  std::string part;  ///< The kind of work, such as "graph breaks". Reports add up the time of each.
  std::string text;
  std::string remedy;
};

/// Something that time is charged to. Any number of logs and threads may share it.
class Account {
 public:
  /// An account that `absorbs` is also charged for the work inside it, as a compile is for the kernels that it times.
  explicit Account(Cause cause, bool absorbs = false) : absorbs(absorbs), cause_(std::move(cause)) {}

  Cause cause() const;
  /// For a cause that is learnt late. It also applies to the time that has been charged.
  void set_cause(Cause cause);

  const bool absorbs;

 private:
  mutable std::mutex mutex_;
  Cause cause_;
};

/// The work that is the same for every front end.
enum class Work : uint8_t { kKernels, kBinding, kCompiling, kPacking, kTuning };
const std::shared_ptr<Account>& account_for(Work work);

/// The part under which reports add up every compile of something that was compiled before.
inline constexpr const char* kCompilingAgain = "compiling again";

/// The calls of one function or model.
class Log {
 public:
  struct Entry {
    std::shared_ptr<Account> account;
    int64_t nanoseconds = 0;
    int64_t count = 0;  ///< How often the work was started.
  };

  struct Period {
    int64_t calls = 0;
    std::vector<Entry> entries;
    bool follows_reset = false;  ///< Whether calls before it have been forgotten.
  };

  /// A call is charged to `start` whenever nothing else claims it.
  Log(std::string name, std::shared_ptr<Account> start) : name(std::move(name)), start(std::move(start)) {}

  void add_call(const std::vector<Entry>& entries);
  /// Forgets the calls after the first that have ended so far.
  void reset();
  /// The first call to end, which compiles, and then all the later ones since the last reset.
  std::array<Period, 2> periods() const;

  const std::string name;
  const std::shared_ptr<Account> start;

 private:
  mutable std::mutex mutex_;
  int64_t calls_ = 0;
  bool was_reset_ = false;
  std::vector<Entry> first_;
  std::unordered_map<const Account*, Entry> later_;
};

/// The log of the call that this thread is in, or null.
std::shared_ptr<Log> current_log();

/// Charges this thread's time to an account until the end of the scope. Outside a call it does nothing.
class Charge {
 public:
  explicit Charge(const std::shared_ptr<Account>& account);
  explicit Charge(Work work) : Charge(account_for(work)) {}
  /// Starts a call of `log`. Inside another call, it is an ordinary charge of that one.
  Charge(const std::shared_ptr<Log>& log, const std::shared_ptr<Account>& account);
  ~Charge() { close(); }
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;

  /// The account that this one interrupted, or null.
  const std::shared_ptr<Account>& previous() const { return previous_; }
  /// Goes on with `next`, or else with the previous account.
  void close(const std::shared_ptr<Account>& next = nullptr);

 private:
  void open(const std::shared_ptr<Account>& account);

  std::shared_ptr<Account> previous_;
  const void* thread_ = nullptr;  ///< Null unless it is open.
  int64_t call_ = 0;              ///< The number of the thread's call that it belongs to.
};

}  // namespace fusee::calls
