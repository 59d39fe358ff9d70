#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "shape/requirement.h"
#include "shape/type.h"
#include "support/options.h"

// What the compiler hands the runtime. Nothing here holds weights.
namespace fusee {

/// Machine code and its constants. It needs no relocation when mapped at a page boundary.
struct KernelImage {
  std::string name;
  std::vector<std::byte> bytes;
  size_t entry = 0;
};

/// Where one of a kernel's buffers is.
struct Location {
  enum class Space : uint8_t { kInput, kOutput, kArena };
  Space space = Space::kArena;
  int index = 0;   ///< Of the input, the output or the arena's slot.
  Dim offset = 0;  ///< In bytes.
};

/// One run of a kernel over all its tasks. It starts when the step before it has ended.
struct Step {
  /// The least work that a thread takes at a time: enough to hide the atomic that claims it, and to keep hardware
  /// prefetch going.
  static constexpr int64_t kLeastShare = 8'000;

  int kernel = 0;
  std::vector<Location> buffers;
  Dim tasks;
  Dim scratch_bytes;   ///< For each thread.
  Dim work;            ///< A rough count of cycles, which tells whether threads would pay.
  std::string origin;  ///< The source ops that can fault here, for error messages.
};

/// Steps that run once for each trip. A condition is a bool, and is read before the trip that it is for.
struct Loop {
  static constexpr int kMaxDepth = 64;

  /// A buffer of one of its steps, which lies `stride` bytes further on each trip.
  struct Cursor {
    int step = 0;
    int buffer = 0;
    Dim stride;
  };

  int begin = 0;
  int end = 0;     ///< The step after its last.
  Dim trips;       ///< At most.
  Location index;  ///< Gets the number of each trip, as an i64.
  std::optional<Location> first_condition;
  std::optional<Location> next_condition;
  std::vector<Cursor> cursors;
};

struct Port {
  std::string name;
  Type type;
};

struct Plan {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Dim> slot_bytes;  ///< The arena is these slots, end to end.
  std::vector<Step> steps;
  std::vector<Loop> loops;  ///< In the order in which they begin, an outer one first. Each has a step.
};

/// An output that the caller may place in the memory of an input, which the call then updates in place.
struct OutputAlias {
  int output = 0;
  int input = 0;
  bool operator==(const OutputAlias&) const = default;
};

/// A compiled graph.
struct Program {
  Isa isa = Isa::kBaseline;
  std::vector<Symbol> symbols;
  std::vector<Requirement> requirements;
  std::vector<KernelImage> kernels;
  /// Takes the graph's inputs and reads only the frozen ones. Runs once for each set of weights.
  Plan prepare;
  /// Takes the graph's inputs followed by prepare's outputs, and gives the graph's outputs.
  Plan run;
  /// `run` is right whichever of these the caller uses. A call that fails has changed such an input at most by the
  /// updates of a scatter. No port is in two.
  std::vector<OutputAlias> aliases;

  const std::vector<Port>& inputs() const { return prepare.inputs; }
  const std::vector<Port>& outputs() const { return run.outputs; }
};

}  // namespace fusee
