#pragma once

#include "import/source/constant_folder.h"

namespace fusee {

/// The most nodes that a model may come to, with its functions expanded and its loops unrolled.
inline constexpr int64_t kMaxNodes = 1'000'000;

/// One attempt to import a file for an example: the graph so far, its weights, and what it has assumed.
class Draft {
 public:
  /// `inputs` has the example's sizes as its hints. The symbols in `fixed` are taken as constants.
  Draft(const Graph& inputs, const Example& example, const std::set<int>& fixed);

  Builder& builder() { return builder_; }
  Assumptions& assumptions() { return assumptions_; }
  ConstantFolder& constants() { return constants_; }
  const std::vector<Value>& inputs() const { return inputs_; }

  /// With the fixed symbols as their values.
  Dim settled(const Dim& dim) const;

  /// One without a name is given a number.
  Value weight(const Type& type, std::string name, Bytes bytes);
  Value weight(const Tensor& tensor);
  /// A vector of the row-major positions at which x is not zero. The graph then holds only for those.
  Value true_positions(Value x);

  /// Throws an Error past kMaxNodes.
  void count_step();

  Imported finish() &&;

 private:
  const void* read(const op::Parameter& parameter, bool insist);

  const Example& example_;
  const std::set<int>& fixed_;
  Builder builder_;
  Assumptions assumptions_;
  ConstantFolder constants_;
  std::vector<Value> inputs_;
  std::vector<Bytes> weights_;
  std::set<size_t> inspected_;
  int64_t steps_ = 0;
};

/// Has `translate` give a draft its outputs, and starts again with more symbols fixed for each Restart.
Imported import_draft(Module inputs, const Example& example, const std::function<void(Draft&)>& translate);

/// For an op that failed, which it may not with constant sizes: throws Restart if its operands have symbols.
/// A batch is fixed last, as it most often varies.
void restart_with_fixed_sizes(std::span<const Value> operands);

}  // namespace fusee
