// The higher-order ops, which call graphs.
#include "import/pt2/operations.h"

namespace fusee::pt2 {
namespace {

const Block& block_at(const Operation& operation, size_t i) {
  const auto* block = std::get_if<std::shared_ptr<const Block>>(&operation.arguments.at(i).value);
  require(block != nullptr, "its argument {} is no graph", i);
  return **block;
}

/// Of the arguments from `first` up to `end`, with lists flattened.
Items operands(Translation& t, const Operation& operation, const Scope& scope, size_t first, size_t end = SIZE_MAX) {
  Operation part;
  for (size_t i = first; i < std::min(end, operation.arguments.size()); ++i)
    part.arguments.push_back(operation.arguments[i]);
  Items items;
  for_each_argument(part, [&](const Argument& argument) { items.push_back(t.item(argument, scope)); });
  return items;
}

Items with_grad_mode(Translation& t, const Operation& operation, const Scope& scope) {
  return t.run_block(block_at(operation, 1), operands(t, operation, scope, 2), scope.autocast);
}

Items subgraph(Translation& t, const Operation& operation, const Scope& scope) {
  return t.run_block(block_at(operation, 0), operands(t, operation, scope, 2), scope.autocast);
}

Items with_autocast(Translation& t, const Operation& operation, const Scope& scope) {
  const bool* enabled = std::get_if<bool>(&operation.arguments.at(2).value);
  return t.run_block(block_at(operation, 4), operands(t, operation, scope, 5), scope.autocast || !enabled || *enabled);
}

}  // namespace

Importer find_control(std::string_view target) {
  static const std::map<std::string_view, Importer> kImporters{
      {"higher_order.wrap_with_set_grad_enabled", with_grad_mode},
      {"higher_order.wrap_with_autocast", with_autocast},
      {"higher_order.invoke_subgraph", subgraph},
  };
  const auto found = kImporters.find(target);
  return found == kImporters.end() ? nullptr : found->second;
}

}  // namespace fusee::pt2
