#include "import/pt2/zero_points.h"

#include <algorithm>

#include "import/pt2/sharing.h"

namespace fusee::pt2 {

void drop_null_zero_points(Program& program) {
  constexpr size_t kZeroPoints = 2;
  const auto has_zero_points = [](const Operation& operation) {
    return operation.target == "quantized_decomposed.dequantize_per_channel.default" &&
           operation.arguments.size() > kZeroPoints;
  };
  if (std::ranges::none_of(program.main.operations, has_zero_points)) return;
  const std::set<size_t> updated = updated_inputs(program, Input::Kind::kWeight);
  std::set<std::string> zeros;
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    const std::optional<Weight>& weight = program.inputs[i].weight;
    if (!weight || !is_integer(weight->info.dtype) || weight->info.sizes.size() != 1) continue;
    const std::optional<Bytes> bytes = dense_elements(*weight);
    if (!bytes || bytes->view.find_first_not_of('\0') != std::string_view::npos) continue;
    const auto changes_it = [&](size_t other) { return overlap(*weight, program.inputs[other].weight.value()); };
    if (std::ranges::none_of(updated, changes_it)) zeros.insert(name_of(program.main.inputs[i]));
  }
  for (Operation& operation : program.main.operations) {
    if (has_zero_points(operation) && zeros.contains(name_of(operation.arguments[kZeroPoints])))
      operation.arguments[kZeroPoints] = {};
  }
}

}  // namespace fusee::pt2
