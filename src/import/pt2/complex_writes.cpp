#include "import/pt2/complex_writes.h"

#include <algorithm>

#include "import/pt2/sharing.h"

namespace fusee::pt2 {
namespace {

/// Whether the result and the operand share memory in just one of eager and the lowered program. resolve_conj and
/// resolve_neg are views when lowered, and in eager they copy a conjugated tensor.
bool splits_memory(const Operation& operation, const Block& block) {
  const TensorInfo* self = block.info(operation.arguments[0]);
  return is_one_of(operation, "resolve_neg") ||
         (self && self->is_complex &&
          is_one_of(operation, "view_as_real, conj, _conj, resolve_conj, mH, adjoint, matrix_H"));
}

class WriteChecker {
 public:
  explicit WriteChecker(Program& program) : program_(program) {}

  void run() {
    Ids inputs;
    std::map<const char*, Id> storages;
    for (const Input& input : program_.inputs) {
      inputs.push_back(add_memory());
      if (input.weight)
        inputs.back() = storages.emplace(input.weight->storage.view.data(), inputs.back()).first->second;
    }
    check(program_.main, inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      read(inputs[i]);  // The caller sees what happens to an input.
      const Input& input = program_.inputs[i];
      if (input.weight && input.weight->info.is_complex && (input.update || memories_[inputs[i]].is_written))
        program_.missing.insert("a write to a complex buffer");
    }
  }

 private:
  using Id = size_t;
  using Ids = std::vector<Id>;

  /// The memory of a tensor and its views, in the lowered program.
  struct Memory {
    Id family = 0;  ///< The same for all that are one memory in eager.
    bool is_written = false;
    bool is_stale = false;  ///< Another of its family has been written.
  };

  Id add_memory(std::optional<Id> relative = {}) {
    const Id id = memories_.size();
    const Id family = relative ? memories_[*relative].family : id;
    memories_.push_back({family});
    if (relative) split_from_[family].push_back(id);
    return id;
  }

  void write(Id id) {
    const Id family = memories_[id].family;
    memories_[id].is_written = true;
    if (family != id) memories_[family].is_stale = true;
    for (const Id other : split_from_[family]) {
      if (other != id) memories_[other].is_stale = true;
    }
  }

  void read(Id id) {
    if (memories_[id].is_stale)
      program_.missing.insert("a write that reaches a tensor through view_as_real or conj (clone their results)");
  }

  /// `given` is for the block's last inputs, and the result is for its outputs.
  Ids check(const Block& block, const Ids& given) {
    std::unordered_map<std::string, Id> ids;
    const auto id_of = [&](const Argument& argument) -> Id& {
      const auto [place, is_new] = ids.try_emplace(name_of(argument));
      if (is_new) place->second = add_memory();
      return place->second;
    };
    for (size_t back = std::min(given.size(), block.inputs.size()); back > 0; --back)
      id_of(block.inputs[block.inputs.size() - back]) = given[given.size() - back];
    for (const Operation& operation : block.operations) {
      Ids operands;
      std::vector<const Block*> subgraphs;
      for_each_argument(operation, [&](const Argument& argument) {
        operands.push_back(id_of(argument));
        if (const auto* graph = std::get_if<std::shared_ptr<const Block>>(&argument.value))
          subgraphs.push_back(graph->get());
      });
      if (operation.arguments.empty() || operands.empty()) continue;
      if (is_one_of(operation, "sym_size, sym_numel, _assert_tensor_metadata")) continue;
      for (const Id operand : operands) read(operand);
      Ids results;
      for (const Block* graph : subgraphs) results = check(*graph, operands);
      for (const size_t place : written_arguments(operation)) {
        if (place < operation.arguments.size()) write(id_of(operation.arguments[place]));
      }
      const bool views_self = is_one_of(operation, "view_as_complex, real, imag") || writes_in_place(operation) ||
                              may_be_view(operation, block);
      for (size_t i = 0; i < operation.results.size(); ++i) {
        Id& result = id_of(operation.results[i]);
        if (i < results.size()) result = results[i];
        if (views_self) result = operands[0];
        if (const auto viewed = viewed_operand(operation, i, block)) result = id_of(operand_at(operation, *viewed));
        if (splits_memory(operation, block)) result = add_memory(operands[0]);
      }
    }
    Ids outputs;
    for (const Argument& output : block.outputs) read(outputs.emplace_back(id_of(output)));
    return outputs;
  }

  Program& program_;
  std::vector<Memory> memories_;
  std::map<Id, Ids> split_from_;  ///< For each family, all its memories but the first.
};

}  // namespace

void refuse_lost_writes(Program& program) { WriteChecker(program).run(); }

}  // namespace fusee::pt2
