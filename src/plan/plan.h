// Programs and their plans: the kernels, steps and buffers that the compiler hands the runtime. They hold no weights.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "shape/requirement.h"
#include "shape/type.h"
#include "support/options.h"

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
  /// The least work, in cycles, that a thread claims at a time: enough to hide the cost of the atomic operation, and to
  /// keep the hardware prefetcher going.
  static constexpr int64_t kLeastShare = 8'000;

  int kernel = 0;
  std::vector<Location> buffers;
  Dim tasks;
  Dim scratch_bytes;   ///< For each thread.
  Dim work;            ///< A rough count of cycles, which tells whether threads would pay.
  std::string origin;  ///< The source ops that can fault here, for error messages.
};

/// A range of steps that runs once for each trip. A condition is a bool in memory, read before the trip that it
/// controls.
struct Loop {
  static constexpr int kMaxDepth = 64;

  /// A buffer of one of the loop's steps whose address advances by `stride` bytes on each trip.
  struct Cursor {
    int step = 0;
    int buffer = 0;
    Dim stride;
  };

  int begin = 0;
  int end = 0;     ///< One past the last step.
  Dim trips;       ///< The maximum; a condition may end the loop sooner.
  Location index;  ///< The runtime writes each trip's number here, as an i64.
  std::optional<Location> first_condition;
  std::optional<Location> next_condition;
  std::vector<Cursor> cursors;
};

/// A range of steps whose sizes are all known when it starts. It begins where the phase before it ends.
struct Phase {
  struct Need {
    Location location;  ///< An output or a slot, which keeps its contents if it must grow.
    Dim bytes;
  };
  struct Assignment {
    int symbol = 0;
    Dim size;
  };
  /// What the runtime does after the phase's steps. The order is part of the .fusee format.
  enum class Then : uint8_t {
    kGoOn,
    kReadSizes,  ///< Reads an i64 for each of `symbols` from `source`.
    kBeginLoop,  ///< Makes the assignments, and begins `loop`, whose trips are the next phases.
    kEndTrip,    ///< Makes the assignments, and decides whether the innermost such loop makes another trip.
  };

  int end = 0;  ///< One past its last step.
  std::vector<Requirement> requirements;
  std::vector<Need> needs;
  Then then = Then::kGoOn;
  std::vector<int> symbols;
  Location source;
  int loop = 0;
  std::vector<Assignment> assignments;  ///< All are evaluated before any is made.
};

/// An input or output of a plan.
struct Port {
  std::string name;
  Type type;
};

struct Plan {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Dim> slot_bytes;  ///< The arena is these slots, end to end.
  std::vector<Step> steps;
  std::vector<Loop> loops;  ///< Sorted by `begin`, with outer loops first. No loop is empty.
  /// Empty unless a size comes from data. The phases then say what memory they need, and `slot_bytes` is an estimate. A
  /// loop that no phase begins lies within one phase.
  std::vector<Phase> phases;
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
  /// `run` is correct whichever of these aliases the caller uses. A failed call leaves an aliased input unchanged,
  /// except for the updates of a scatter. No port appears in two aliases.
  std::vector<OutputAlias> aliases;

  const std::vector<Port>& inputs() const { return prepare.inputs; }
  const std::vector<Port>& outputs() const { return run.outputs; }
};

}  // namespace fusee
