// Translates an exported program to a graph, op by op, and tracks aliases, writes and assertions on the way.
#pragma once

#include "graph/value.h"
#include "import/aten/aliases.h"
#include "import/aten/importer.h"
#include "import/pt2/possible_views.h"
#include "import/pt2/signature.h"

namespace fusee::pt2 {

/// The tensor or number that a name in the program stands for.
struct Item {
  std::variant<std::monostate, aten::Aliases::Id, Number> content;  ///< Nothing, a tensor or a number.
  const TensorInfo* info = nullptr;
  int lineage = -1;  ///< Its vertex in Translation's dependency graph. A view shares the vertex of its base.

  bool is_tensor() const { return std::holds_alternative<aten::Aliases::Id>(content); }
  bool is_number() const { return std::holds_alternative<Number>(content); }
};

using Items = std::vector<Item>;

/// The names of one block, while it is translated.
struct Scope {
  const Block& block;
  bool autocast = false;
  std::unordered_map<std::string_view, Item> items;
};

/// Thrown to import again without trusting the sizes and views that PyTorch inferred, because a size of 0 or 1 can
/// change them.
struct TracedSizesInvalid {};

/// The results depend on weights that the program updates, and that the signature does not have as its state.
class NeedsState : public Unsupported {
 public:
  NeedsState(const std::string& message, std::set<size_t> weights) : Unsupported(message), inputs(std::move(weights)) {}

  /// The indices in Program::inputs of those that can be state. The message is about the first of all.
  std::set<size_t> inputs;
};

/// The op without its overload, and its module.
Origin origin_of(const Operation& operation);

/// One attempt to turn a program into a graph.
class Translation {
 public:
  Translation(const Program& program, const Signature& signature, Draft& draft, bool trusting);

  /// Gives the draft its outputs.
  void run() &&;

  Draft& draft() { return draft_; }
  Builder& builder() { return draft_.builder(); }
  aten::Aliases& aliases() { return aliases_; }
  bool trusting() const { return trusting_; }

  Items run_block(const Block& block, const Items& arguments, bool autocast);

  /// The item for an argument that is a name, a number or None.
  Item item(const Argument& argument, const Scope& scope);
  /// A new tensor.
  Item add(Value value);
  /// A new tensor that was traced as a copy of `source`, but that other sizes could make a view of it.
  Item add_possible_view(Value value, const Item& source);
  /// Overwrites a tensor, and so all its aliases, with a value of the tensor's own type.
  void write(const Item& item, Value value);
  /// Each throws an Error for an item of another kind.
  Value tensor(const Item& item);
  static Number number(const Item& item);
  /// A tensor itself, or a number as one of rank 0.
  Value value(const Item& item);
  /// The number as a Dim, a float or a bool. An integer that is known only at run time becomes a size from data. For
  /// any other, the graph is then valid only for sizes and inputs that give the same value.
  aten::Argument resolve(const Number& number);

  /// Empty unless the sizes are trusted, and follow from those of the inputs.
  std::optional<Shape> sizes(const std::vector<Size>& sizes);
  /// The size's value in the example call. Negative if it does not follow from the sizes of the inputs.
  int64_t example(const Size& size);
  /// Whether the shape of some tensor depends on values.
  bool has_sizes_from_values() const { return has_sizes_from_values_; }

  /// A bool of rank 0 that is always true. Computing it checks the assertions so far, in their order.
  Value passed() { return passed_ ? passed_ : constant(builder(), DType::kBool, int64_t{1}); }
  void set_passed(Value passed) { passed_ = passed; }
  /// Records that an assertion rules out negative values of this integer.
  void note_not_negative(Value x) { not_negative_.insert(x.id()); }
  /// Records that an assertion reads this item, which then counts as a result in the check for state.
  void note_asserted(const Item& item) { asserted_.push_back(item.lineage); }

 private:
  Item& item_of(const Weight& weight);
  Item weight(const std::string& name, const Weight& weight);
  void run_operation(const Operation& operation, Scope& scope);
  Items results_of(const Operation& operation, const Scope& scope);
  Items norm_in_training(const Operation& operation, const Scope& scope);
  int add_lineage(std::vector<int> sources);
  std::vector<bool> needed_lineages(const Items& results) const;
  void refuse_state(const Items& inputs, const Items& results) const;

  const Program& program_;
  const Signature& signature_;
  Draft& draft_;
  bool trusting_;
  bool has_sizes_from_values_;
  aten::Aliases aliases_;
  std::unordered_map<aten::Aliases::Id, NodeId> bodies_;  ///< The branch or loop in which each tensor was made.
  PossibleViews possible_views_;
  Value passed_;
  std::unordered_map<std::string, std::optional<Dim>> sizes_;
  /// Keyed by storage, dtype and layout, so that tied weights are one item.
  std::map<std::tuple<const char*, DType, std::vector<int64_t>>, Item> weights_;
  std::vector<std::vector<int>> sources_;  ///< For each lineage, the lineages that it was computed from.
  std::set<int> written_;
  std::set<NodeId> not_negative_;
  std::vector<int> asserted_;
};

}  // namespace fusee::pt2
