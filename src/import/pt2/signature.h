// The inputs and outputs of an exported program, its symbolic sizes, and the guards on those sizes.
#pragma once

#include "graph/graph.h"
#include "import/pt2/numbers.h"
#include "import/pt2/program.h"
#include "import/source/draft.h"

namespace fusee::pt2 {

/// What a caller gives a program and gets from it, and the conditions on its sizes.
class Signature {
 public:
  /// `state` has the indices in Program::inputs of the weights that become further inputs, after the user's.
  explicit Signature(const Program& program, const std::set<size_t>& state = {});

  /// As Source::inputs. The hints are the sizes that were traced.
  const Graph& inputs() const { return inputs_; }

  /// The names of the program's outputs, followed by one for the new values of each input that it updates.
  const std::vector<std::string>& outputs() const { return outputs_; }
  /// Those inputs, as indices in Program::inputs. The state comes last.
  const std::vector<size_t>& updated() const { return updated_; }
  std::span<const size_t> state() const { return std::span(updated_).last(state_count_); }

  /// The size as a Dim. Empty if it depends on anything but the sizes of inputs.
  std::optional<Dim> size(Builder& builder, const Size& size) const;

  /// Gives the draft the guards of the export. Throws an Error if its example breaks one.
  void add_guards(Draft& draft) const;

 private:
  Number look_up(const Draft& draft, std::span<const std::string> path) const;
  void add_guard(Draft& draft, const std::string& guard) const;

  const Program& program_;
  std::map<std::string, int> symbols_;  ///< By PyTorch's names for them.
  Graph inputs_;
  std::vector<size_t> updated_;
  size_t state_count_;
  std::vector<std::string> outputs_;
};

}  // namespace fusee::pt2
