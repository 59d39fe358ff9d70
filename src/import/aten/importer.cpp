#include "import/aten/importer.h"

#include <algorithm>
#include <map>

#include "import/aten/sizes.h"
#include "import/aten/table.h"
#include "support/error.h"
#include "support/float_mode.h"
#include "support/overloaded.h"

namespace fusee::aten {
namespace {

struct Importer {
  Signature signature;
  const Entry* entry;
};

using Table = std::map<std::string, Importer, std::less<>>;

std::string full_name(std::string_view name) {
  const auto dots = std::ranges::count(name, '.');
  return fmt::format("{}{}{}", dots < 2 ? "aten." : "", name, dots == 0 ? ".default" : "");
}

Table make_table() {
  Table table;
  for (const std::span<const Entry> family : {activation_entries(),
                                              algebra_entries(),
                                              arithmetic_entries(),
                                              arranging_entries(),
                                              contraction_entries(),
                                              criterion_entries(),
                                              distance_entries(),
                                              factory_entries(),
                                              formula_entries(),
                                              gradient_entries(),
                                              indexing_entries(),
                                              layer_entries(),
                                              layer_gradient_entries(),
                                              loss_entries(),
                                              norm_entries(),
                                              pooling_entries(),
                                              quantization_entries(),
                                              random_entries(),
                                              recurrent_entries(),
                                              reduction_entries(),
                                              reshaping_entries(),
                                              resizing_entries(),
                                              sampling_entries(),
                                              scatter_entries(),
                                              searching_entries(),
                                              selection_entries(),
                                              sorting_entries(),
                                              special_entries(),
                                              static_quantization_entries(),
                                              statistic_entries(),
                                              transformer_entries(),
                                              unary_entries(),
                                              view_entries()}) {
    for (const Entry& entry : family) {
      for (const std::string_view name : split_at_commas(entry.names)) {
        const bool added = table.emplace(full_name(name), Importer{Signature(entry.signature), &entry}).second;
        invariant(added, "an op has two entries");
      }
    }
  }
  return table;
}

const Table& table() {
  static const Table kTable = make_table();
  return kTable;
}

const Importer& find(std::string_view op) {
  const auto found = table().find(op);
  require<Unsupported>(found != table().end(), "{}: Fusee does not compile this op", op);
  return found->second;
}

/// Rewrites the results' sizes as PyTorch's expressions. A real difference is refused, since later ops rely on
/// PyTorch's types.
void conform_results(const Call& call, Values& results) {
  require(call.result_count() == 0 || call.result_count() == results.size(), "it gives {} results, not {}",
          results.size(), call.result_count());
  for (size_t i = 0; i < results.size(); ++i) {
    const Type* expected = call.result(i);
    if (expected == nullptr || !results[i]) continue;
    require(results[i].dtype() == expected->dtype, "it gives {}, not {}", to_string(results[i].dtype()),
            to_string(expected->dtype));
    results[i] = conform(results[i], expected->shape);
  }
}

Values run(const Importer& importer, Builder& builder, const Invocation& invocation) {
  const Call call(builder, invocation, importer.signature);
  Values results = std::visit(Overloaded{[&](Value (*one)(const Call&)) { return Values{one(call)}; },
                                         [&](Values (*many)(const Call&)) { return many(call); }},
                              importer.entry->handler);
  conform_results(call, results);
  return results;
}

}  // namespace

Values call(const Call& caller, std::string_view op, Argument::List arguments) {
  return run(find(full_name(op)), caller.builder(), caller.nested(std::move(arguments)));
}

Values forward(const Call& caller, std::string_view op, Argument::List arguments) {
  Invocation invocation = caller.nested(std::move(arguments));
  for (size_t i = 0; i < caller.result_count(); ++i)
    invocation.result_types.push_back(caller.result(i) ? std::optional(*caller.result(i)) : std::nullopt);
  return run(find(full_name(op)), caller.builder(), invocation);
}

std::vector<std::string> supported_ops() {
  std::vector<std::string> names;
  for (const auto& [name, importer] : table()) names.push_back(name);
  return names;
}

std::string signature_of(std::string_view op) { return find(op).signature.text(); }

std::optional<Sharing> sharing_of(std::string_view op) {
  const auto found = table().find(op);
  return found == table().end() ? std::nullopt : std::optional(found->second.entry->sharing);
}

std::optional<std::string> functional_form(std::string_view op) {
  if (op == "aten.pow_.Scalar") return "aten.pow.Tensor_Scalar";
  if (op == "aten.pow_.Tensor") return "aten.pow.Tensor_Tensor";
  std::string name(op);
  if (op.starts_with("aten.__i")) return name.erase(name.find('i'), 1);
  const size_t end = op.find("_.");
  if (end == std::string_view::npos || op.starts_with("aten.__")) return std::nullopt;
  name.erase(end, 1);
  // As in transpose_.default, whose twin is transpose.int.
  const std::string other = name.substr(0, end) + ".int";
  return !table().contains(name) && table().contains(other) ? other : name;
}

std::vector<Value> import_op(Builder& builder, const Invocation& invocation) {
  const FloatModeScope default_mode;
  const Importer& importer = find(invocation.op);
  builder.set_origin({invocation.op.substr(0, invocation.op.rfind('.')), invocation.module});
  try {
    return run(importer, builder, invocation);
  } catch (const ops::NeedsValues&) {
    throw;
  } catch (const Error& error) {
    // The call is either invalid or unsupported. Either way, falling back to PyTorch gives the right answer or error.
    fail<Unsupported>("{}: {}", invocation.op, error.what());
  }
}

}  // namespace fusee::aten
