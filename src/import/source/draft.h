// The state of one attempt to import a file, and the loop that retries with more sizes fixed.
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

  /// `dim`, with each fixed symbol replaced by its value in the example.
  Dim settled(const Dim& dim) const;

  /// Adds a weight as a frozen parameter, or as a constant if it has at most one element. An empty name is replaced by
  /// a numbered one.
  Value weight(const Type& type, std::string name, Bytes bytes);
  Value weight(const Tensor& tensor);
  /// The elements of x if it is a weight, and otherwise nothing.
  std::string_view bytes_of(Value x) const;
  /// A vector of the row-major positions at which x is not zero. The graph then holds only for those.
  Value true_positions(Value x);

  /// Counts one imported op. Throws Unsupported once the ops or the graph's nodes exceed kMaxNodes.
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

/// Calls `translate` to give a new draft its outputs. After each Restart, tries again with more symbols fixed, or with
/// another size for an open one.
Imported import_draft(Module inputs, Example example, const std::function<void(Draft&)>& translate);

/// For an op that failed but might succeed with constant sizes: throws Restart if its operands have symbolic sizes. The
/// first axis is fixed last, because the batch size is the most likely to vary.
void restart_with_fixed_sizes(std::span<const Value> operands);

}  // namespace fusee
