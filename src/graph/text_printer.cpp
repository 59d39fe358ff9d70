// Prints a module in the .fir text form.
#include <cmath>
#include <unordered_set>

#include "graph/scalar.h"
#include "graph/text.h"
#include "graph/text_attributes.h"
#include "graph/text_lexer.h"
#include "support/overloaded.h"

namespace fusee::text {
namespace {

/// Hands out labels, each only once.
class Labels {
 public:
  /// `wanted` if it is a free word, and otherwise `prefix` and a number.
  std::string take(const std::string& wanted, std::string_view prefix) {
    std::string label = wanted;
    while (!is_word(label) || !taken_.insert(label).second) label = fmt::format("{}{}", prefix, next_++);
    return label;
  }

 private:
  std::unordered_set<std::string> taken_;
  int next_ = 0;
};

std::string name_attribute(const std::string& label, const std::string& name) {
  return label == name ? "" : " name=" + quote(name);
}

std::string real_text(double value, DType dtype) {
  if (!std::isnan(value)) {
    return dtype == DType::kF64 ? fmt::format("{}", value) : fmt::format("{}", static_cast<float>(value));
  }
  const uint64_t fraction = bits_of(value) & kFractionMask;
  return (std::signbit(value) ? "-nan" : "nan") + (fraction == kPlainNanFraction ? "" : fmt::format("({})", fraction));
}

std::string constant_text(const op::Constant& constant) {
  if (const double* real = std::get_if<double>(&constant.value)) return real_text(*real, constant.dtype);
  const int64_t integer = std::get<int64_t>(constant.value);
  return constant.dtype == DType::kBool ? fmt::format("{}", integer != 0) : std::to_string(integer);
}

class Printer {
 public:
  explicit Printer(std::span<const Graph> functions) : functions_(functions) {}

  std::string print() {
    const Graph& entry = functions_.back();
    out_ = fmt::format("fir {}\n", kVersion);
    if (entry.name != Graph().name) out_ += fmt::format("entry name={}\n", quote(entry.name));
    Labels symbol_labels;
    for (const Symbol& symbol : entry.symbols) {
      const std::string& label = symbols_.emplace_back(symbol_labels.take(symbol.name, "s"));
      out_ += fmt::format("symbol {} = {}{}", label, symbol.hint, name_attribute(label, symbol.name));
      if (symbol.kind != Symbol::Kind::kGiven)
        out_ += fmt::format(" kind=\"{}\"", kSymbolKinds[static_cast<size_t>(symbol.kind)]);
      out_ += '\n';
    }
    Labels function_labels;
    for (const Graph& function : functions_.first(functions_.size() - 1)) {
      const std::string& label = callees_.emplace_back(function_labels.take(function.name, "f"));
      out_ += fmt::format("\nfunction {}{} {{\n", label, name_attribute(label, function.name));
      print_body(function, "  ");
      out_ += "}\n";
    }
    out_ += '\n';
    print_body(entry, "");
    return std::move(out_);
  }

 private:
  /// Parameters and outputs are labelled with their names where they can be.
  static std::vector<std::string> label_nodes(const Graph& graph) {
    Labels free;
    std::vector<std::string> labels(graph.size());
    const auto label = [&](NodeId id, const std::string& wanted) {
      if (labels[id].empty()) labels[id] = free.take(wanted, "v");
    };
    for (const NodeId id : graph.parameters) label(id, graph[id].as<op::Parameter>()->name);
    for (const Output& output : graph.outputs) {
      if (is_word(output.name)) label(output.node, output.name);
    }
    for (NodeId id = 0; id < graph.size(); ++id) label(id, "");
    return labels;
  }

  void print_body(const Graph& graph, std::string_view indent) {
    const std::vector<std::string> labels = label_nodes(graph);
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      const bool typed = node.is<op::Parameter>() || node.is<op::Constant>();
      out_ += fmt::format("{}{}{} = {}{}{}\n", indent, labels[id], typed ? "" : ": " + to_string(node.type, symbols_),
                          name_of(node.op), arguments_text(node, labels), attributes_text(node, labels[id]));
    }
    for (const Output& output : graph.outputs) {
      const std::string& label = labels[output.node];
      out_ += fmt::format("{}output {}{}\n", indent, label, name_attribute(label, output.name));
    }
  }

  std::string arguments_text(const Node& node, const std::vector<std::string>& labels) const {
    if (node.is<op::Parameter>()) return " " + to_string(node.type, symbols_);
    if (const auto* constant = node.as<op::Constant>()) {
      return fmt::format(" {} {}", to_string(constant->dtype), constant_text(*constant));
    }
    std::string operands;
    for (const NodeId operand : node.operands) operands += (operands.empty() ? "" : ", ") + labels[operand];
    if (const auto* call = node.as<op::Call>()) {
      // A function that is printed without its module has only numbers for its callees.
      const bool known = call->callee < std::ssize(callees_);
      return fmt::format(" {}({})", known ? callees_[call->callee] : fmt::format("f{}", call->callee), operands);
    }
    return operands.empty() ? "" : " " + operands;
  }

  /// Leaves out the optional attributes that have their defaults.
  std::string attributes_text(Node node, const std::string& label) const {
    Node blank{*blank_op(name_of(node.op))};
    if (auto* parameter = std::get_if<op::Parameter>(&blank.op)) parameter->name = label;
    if (auto* conv = std::get_if<op::Conv>(&blank.op)) conv->window.resize(node.as<op::Conv>()->window.size());
    const std::vector<Attribute> attributes = attributes_of(node.op, node.origin);
    const std::vector<Attribute> defaults = attributes_of(blank.op, blank.origin);
    std::string text;
    for (size_t i = 0; i < attributes.size(); ++i) {
      const auto& [name, field, required] = attributes[i];
      const std::string value = field_text(field);
      if (!required && value == field_text(defaults[i].field)) continue;
      text += std::holds_alternative<bool*>(field) ? fmt::format(" {}", name) : fmt::format(" {}={}", name, value);
    }
    return text;
  }

  std::string field_text(const Field& field) const {
    const auto cases = Overloaded{
        [](std::integral auto* number) { return std::to_string(*number); },
        [](double* real) { return real_text(*real, DType::kF64); },
        [](std::string* string) { return quote(*string); },
        [](ReduceKind* kind) { return std::string(to_string(*kind)); },
        [](std::optional<DType>* dtype) { return std::string(*dtype ? to_string(**dtype) : ""); },
        [&](Dim* dim) { return to_string(*dim, symbols_); },
        [&](std::optional<Dim>* dim) { return *dim ? to_string(**dim, symbols_) : ""; },
        [&]<class T>(std::vector<T>* list) { return to_string(Shape(list->begin(), list->end()), symbols_); },
        [&]<class T>(WindowColumn<T> column) {
          Shape values;
          for (const op::WindowAxis& axis : *column.window) values.emplace_back(axis.*column.member);
          return to_string(values, symbols_);
        },
    };
    return std::visit(cases, field);
  }

  std::span<const Graph> functions_;
  std::vector<std::string> symbols_;
  std::vector<std::string> callees_;
  std::string out_;
};

}  // namespace
}  // namespace fusee::text

namespace fusee {

std::string to_text(const Module& module) {
  invariant(!module.functions.empty(), "a module needs a function");
  return text::Printer(module.functions).print();
}

std::string to_text(const Graph& graph) { return text::Printer({&graph, 1}).print(); }

}  // namespace fusee
