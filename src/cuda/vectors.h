// Lets a thread load and store 16 bytes at a time. That needs aligned addresses, which a view or a symbolic size may
// break, so a kernel tests for them, and has a second, scalar version of its code.
#pragma once

#include <vector>

#include "codegen/evaluator.h"
#include "cuda/family.h"

namespace fusee::cuda {

inline constexpr int kVectorBytes = 16;

/// Counts the vectors along an axis. kColumn then counts the lanes of one.
inline constexpr Variable kVector = kTap;

/// An axis of `extent` elements, cut into vectors. `lanes` must divide the extent when the code runs.
struct VectorAxis {
  Variable variable;
  Dim extent;
  int lanes;

  Dim vectors() const { return floor_div(extent, lanes); }
  /// With the variable replaced by kVector and kColumn.
  Formula split(const Formula& formula) const;
  ElementStore split(const ElementStore& store) const;
};

/// Binds kColumn to the lanes of one vector.
codegen::Lanes all_lanes(Emitter& e, int lanes);

/// Collects what must hold for some vectors to be whole and aligned.
class Alignment {
 public:
  /// The formula, or the store, must have been split by `axis`.
  void add(const VectorAxis& axis, const Formula& formula);
  void add(const VectorAxis& axis, const ElementStore& store);

  /// Whether the buffer's vectors are contiguous and aligned if the test holds.
  bool is_aligned(BufferId buffer) const;
  /// Emits the test. It is the same in all threads.
  Val holds(Scope& scope, const Kernel& kernel) const;
  /// A copy of `scope` for the code that runs if the test holds.
  Scope assumed_in(const Scope& scope) const;

 private:
  /// `size` must be a multiple of `lanes`, for the sake of `buffer` or of the whole axis.
  struct Multiple {
    Dim size;
    int lanes;
    BufferId buffer;
    bool operator==(const Multiple&) const = default;
  };

  void add_access(const Access& access, int lanes);
  void add_multiple(const Multiple& multiple);

  std::vector<Multiple> multiples_;
  // A bit for each buffer.
  uint64_t contiguous_ = 0;
  uint64_t never_aligned_ = 0;
};

/// Whether `position` grows by 1 as `variable` goes from 0 to 1, with all other variables at 0.
bool starts_contiguously(const Dim& position, Variable variable);

}  // namespace fusee::cuda
