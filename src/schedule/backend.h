// What the portable stages ask of a device: its passes, its kernels, and what those would cost. src/cpu and src/cuda
// implement it.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "graph/pass.h"
#include "plan/plan.h"
#include "schedule/kernel.h"

namespace fusee {

struct FusionPolicy;
struct Grouping;
struct Traffic;

/// Asks for the kernel of a node that needs one of its own: a matmul, convolution, attention, scatter or sort.
/// The kernel names each buffer by the node that is stored in it.
struct KernelRequest {
  const Graph& graph;
  NodeId id;
  /// How the result at a row-major position is stored. It includes the elementwise ops that are fused as an epilogue.
  std::function<ElementStore(const Dim& position)> store_result;
  /// For an operand that is computed inside the kernel, as an attention's mask is.
  std::function<Formula(size_t operand, const Dim& position)> compute_operand;

  const Node& node() const { return graph[id]; }
  const Type& operand_type(size_t operand) const { return graph[node().operands[operand]].type; }
  /// The start of an operand that is read from memory, dense and row-major.
  Access dense_operand(size_t operand) const;
};

/// What it takes to compute one element of a node again.
struct RecomputeCost {
  static constexpr int kNever = 64;

  int from_parameters;  ///< In instructions. It is kNever if there are more, or if it takes other than elementwise ops.
  int from_memory;      ///< The same, from the nearest values that are broadcast or have a kernel of their own.
  int bytes_read = 0;   ///< Of those values, apart from the broadcast ones.
};

/// A value that would be computed more than once, unless it is stored.
struct Repetition {
  RecomputeCost cost;
  int element_bytes;
  bool is_amplified;    ///< Whether one reader needs an element many times. If not, a few readers each need it once.
  bool is_half_factor;  ///< Whether a matrix product reads it, in a half type.
  std::optional<Dim> reads;  ///< Of all its elements, if that is known.
};

/// A back end, set up for one graph. It knows the hints of the graph's symbols, which may decide speed but no result.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::span<const int64_t> hints() const = 0;
  /// The size at the hints, or 1 if that is more.
  int64_t hinted(const Dim& size) const { return std::max<int64_t>(size.evaluate(hints()), 1); }

  /// The back end's passes, which run after the portable ones. Afterwards each reduction must be over the middle axis
  /// of [outer, length, inner].
  virtual std::span<const Pass> passes() const = 0;

  // Kernels. They come without a config.

  virtual Kernel kernel_for(RowLoops loops) const = 0;
  /// A scatter's kernel must also work if its base and its result are the same memory.
  virtual Kernel kernel_for(const KernelRequest& request) const = 0;
  /// Whether a reduction becomes a Stage that combines the columns of a row. Any other reduction is a loop inside the
  /// formula of each result. The choice fixes the order of the sum, so it may depend only on the node.
  virtual bool reduces_columns(const Graph& graph, const Node& node) const = 0;
  /// Makes the fusions that only this back end knows, and adds them to the grouping's candidates.
  virtual void join_kernels(Grouping& grouping, const Graph& graph, const FusionPolicy& policy) const = 0;

  // The cost model.

  /// The cost of a stage, for comparing the ways in which one loop nest can be split into rows.
  virtual double cost_of(const Stage& stage, const Dim& rows) const = 0;
  /// Whether to run `stage` in a kernel of so many rows, with other stages, rather than as `alone`.
  virtual bool worth_sharing_rows(const Stage& stage, const Dim& rows, const RowLoops& alone) const = 0;
  /// Whether to compute a value each time that it is read, rather than to store it.
  virtual bool worth_repeating(const Repetition& repetition) const = 0;
  /// Whether siblings that share so many rows gain from reading an input of this size only once.
  virtual bool worth_reading_once(const Dim& bytes, const Dim& rows) const = 0;
  /// A rough count of the kernel's cycles at the hints, whatever its config.
  virtual int64_t hinted_work(const Kernel& kernel) const = 0;
  /// The time of one run on a typical device. It serves only to divide the tuning budget, and must be deterministic.
  virtual double estimated_seconds(int64_t work, const Traffic& traffic) const = 0;

  // Configs.

  virtual void set_default_config(Kernel& kernel) const = 0;
  /// The runners-up to a default config, most promising first: each is the best under another assumption.
  virtual std::vector<Kernel> shortlist(const Kernel& kernel) const = 0;
  /// The valid configs that are one step away along one coordinate, most promising first.
  virtual std::vector<Kernel> neighbours(const Kernel& kernel) const = 0;
  /// Sets the fields of `step` that depend on its kernel's config.
  virtual void fit_step(Step& step, const Kernel& kernel) const = 0;
};

}  // namespace fusee
