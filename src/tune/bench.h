#pragma once

#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/arena.h"
#include "runtime/code.h"
#include "runtime/executor.h"
#include "schedule/schedule.h"
#include "support/error.h"
#include "tune/stand_ins.h"

namespace fusee::tune {

/// Where a model's weights are when a kernel reaches them.
enum class Residence : uint8_t { kCoreCache, kLastCache, kMemory };

class TooDear : public Error {
 public:
  using Error::Error;
};

/// How a model meets its kernels.
struct Setting {
  /// `inputs` are those of the plan, and are only read. With none, they are made up.
  Setting(const Schedule& schedule, std::span<const int64_t> sizes, std::span<const void* const> inputs,
          Threads threads);

  /// Another schedule of the model may store more, or less.
  Residence residence_in(const Schedule& schedule) const;

  std::span<const int64_t> sizes;
  std::span<const void* const> inputs;
  Threads threads;
  int64_t useful_threads = 1;
  Residence residence = Residence::kMemory;
  /// No bench takes more.
  int64_t most_bytes = 0;
  /// A bench that would take longer to fill and compare its buffers throws TooDear.
  double affordable_seconds = std::numeric_limits<double>::infinity();
  /// Shared by the benches, one after another, so that their pages stay mapped.
  ArenaPool buffers;
  ArenaPool scratch;
};

/// Steps that are timed as one.
struct Contender {
  struct Call {
    Step step;  ///< Its `kernel` is unused.
    const Schedule::Source* source;
    const Kernel* kernel;
    const KernelImage* image;
  };

  std::vector<Call> calls;
  Residence residence;
};

/// Runs contenders that compute the same thing, on the same operands. It writes only to memory of its own.
class Bench {
 public:
  /// Runs contender 0. Throws an Error if the buffers would be too large, or if it finds no integers that are valid.
  Bench(Setting& setting, std::vector<Contender> contenders);
  ~Bench();

  /// Runs a contender, which warms it up, and tells whether it gives the bits of contender 0.
  bool matches(int contender);

  /// The seconds that one run takes, with the caches as the model leaves them.
  double sample(int contender);

 private:
  struct Buffer {
    std::span<std::byte> bytes;
    DType dtype;
    bool input = false;  ///< Of the model.
    bool own = true;
    std::byte* expected = nullptr;  ///< What contender 0 writes, if it does.
  };
  class Trial;

  bool stays_warm() const;
  void place_buffers();
  void run_reference();
  void fill_buffers(const std::function<bool(int id)>& wanted);
  const Trial& trial(int contender);

  Setting& setting_;
  std::vector<Contender> contenders_;
  MappedCode code_;
  std::map<int, Buffer> buffers_;
  std::optional<ArenaPool::Lease> memory_;
  std::span<std::byte> sweep_;
  IntegerRange integers_;
  int repeats_ = 1;
  double seconds_ = 0;  ///< The trials' clock steps add to it.
  std::vector<std::unique_ptr<const Trial>> trials_;
};

}  // namespace fusee::tune
