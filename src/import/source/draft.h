// The state of one attempt to import a file, and the loop that retries with more sizes fixed.
#pragma once

#include <array>
#include <map>

#include "import/source/constant_folder.h"
#include "ops/control.h"
#include "ops/random.h"
#include "ops/selection.h"

namespace fusee {

/// The most nodes that a model may come to, with its functions expanded and its loops unrolled.
inline constexpr int64_t kMaxNodes = 1'000'000;

/// One attempt to import a file for an example: the graph so far, its weights, and what it has assumed.
class Draft : public ops::Selector {
 public:
  /// `inputs` has the example's sizes as its hints. If the example allows no phases, `why_no_phases` may say why.
  /// `why_fixed` has the op for which each symbol was fixed, unless the caller fixed it.
  Draft(const Graph& inputs, const Example& example, std::string why_no_phases = {},
        const std::map<int, std::string>& why_fixed = {});

  Builder& builder() { return builder_; }
  Assumptions& assumptions() { return assumptions_; }
  ConstantFolder& constants() { return constants_; }
  const std::vector<Value>& inputs() const { return inputs_; }

  /// `dim`, with each fixed symbol replaced by its value in the example.
  Dim settled(const Dim& dim) const;

  /// Adds a weight as a frozen parameter, or as a constant if it has at most one element or is a vector of equal
  /// integers. An empty name is replaced by a numbered one.
  Value weight(const Type& type, std::string name, Bytes bytes);
  Value weight(const Tensor& tensor);
  /// The elements of x if it is a weight, and otherwise nothing.
  std::string_view bytes_of(Value x) const;

  // Values that become sizes. Where the example allows no phases, these read its inputs' values instead of the run's.

  bool allows_phases() const { return example_.allows_phases; }
  /// The elements of an integer tensor, if they follow from the file and from sizes. They may be negative.
  std::optional<std::vector<Dim>> known_dims(Value x);
  /// The elements of a small tensor, each as a value of rank 0.
  std::vector<Value> elements(Value x, DType dtype = DType::kI64);
  /// The values of integers of rank 0. One that is not known becomes a size from data, which must not be negative.
  Shape sizes(std::span<const Value> scalars);
  /// The same for all the elements of x.
  Shape sizes(Value x);
  ops::Values select(const ops::Values& operands, const Build& build) override;
  /// x, with a symbol of its own for each size from data that has become a long expression, as after a concat of many
  /// pieces. Arithmetic on such sizes would otherwise take time without bound.
  Value with_short_sizes(Value x);
  /// Gives two values the same size along the `back`th axis from their ends, where one is unknown and either may turn
  /// out to be 1.
  void broadcast_when_run(Value& a, Value& b, int back);

  /// Numbers that differ for each use, each trip of a loop and each call. Without a `seed`, they follow the model's.
  ops::Random random(std::optional<int64_t> seed = {});

  /// Calls `attempt`. If that throws, the guards that it added are dropped.
  void attempt(const std::function<void()>& attempt);

  /// Counts one imported op. Throws Unsupported once the ops or the graph's nodes exceed kMaxNodes.
  void count_step();

  Imported finish() &&;

 private:
  const void* read(const op::Parameter& parameter, bool insist);
  Value in_body(Value x);

  const Example& example_;
  std::string why_no_phases_;
  Builder builder_;
  Assumptions assumptions_;
  ConstantFolder constants_;
  std::vector<Value> inputs_;
  std::vector<Bytes> weights_;
  std::map<size_t, std::string> inspected_;
  std::map<NodeId, std::unordered_map<Dim, Dim, DimHash>> short_sizes_;  ///< By body.
  /// For the sizes that broadcast_when_run() has made: the two that each is the common size of.
  std::vector<std::array<Dim, 3>> common_sizes_;
  std::optional<std::pair<Dim, Dim>> seed_and_call_;
  int64_t draws_ = 0;
  int64_t steps_ = 0;
};

/// x, with the size of `axis` written as another expression of the same value.
Value with_equal_size(Value x, int axis, const Dim& size);

/// Calls `translate` to give a new draft its outputs. After each Restart, tries again with more symbols fixed, with
/// another size for an open one, or without sizes from data.
Imported import_draft(Module inputs, Example example, const std::function<void(Draft&)>& translate);

/// For an op that failed but might succeed with constant sizes: throws Restart if its operands have symbolic sizes. The
/// first axis is fixed last, because the batch size is the most likely to vary.
void restart_with_fixed_sizes(std::span<const Value> operands);

}  // namespace fusee
