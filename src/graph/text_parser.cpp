// Parses a .fir module in two passes: the first finds the symbols and functions, and the second builds each function,
// callees first.
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <unordered_map>
#include <utility>

#include "graph/builder.h"
#include "graph/text.h"
#include "graph/text_reader.h"
#include "graph/verify.h"
#include "support/trace.h"

namespace fusee::text {
namespace {

using Kind = Token::Kind;

/// A function as the first pass sees it.
struct Outline {
  std::string name;
  std::vector<size_t> statements;  ///< Their positions among the tokens.
  std::vector<const Token*> callees;
  bool started = false;
  std::optional<int> index;  ///< In the module, once it is built.
};

/// A function while it is being built.
struct Body {
  Builder builder;
  std::unordered_map<std::string, Value> values;
  int parameters = 0;
};

class Parser {
 public:
  explicit Parser(std::string_view text) : reader_(tokenize(text)) {}

  Module parse() {
    read_header();
    Outline entry{.name = Graph().name};
    while (next_statement()) {
      if (const Token* keyword = accept_keyword("symbol")) {
        read_symbol(*keyword);
      } else if (const Token* keyword = accept_keyword("function")) {
        outline_function(*keyword);
      } else if (const Token* keyword = accept_keyword("entry")) {
        read_name(*keyword, entry.name);
        end_statement();
      } else {
        outline_statement(entry);
      }
    }
    for (Outline* function : in_file_order_) build_with_callees(*function);
    build_with_callees(entry);
    // A symbol that a node of the entry point defines is a size from data, whatever kind it was declared with.
    for (Graph& function : module_.functions) function.symbols = module_.main().symbols;
    return std::move(module_);
  }

 private:
  bool next_statement() {
    while (reader_.peek().kind == Kind::kBreak) reader_.take();
    return reader_.peek().kind != Kind::kEnd;
  }

  bool at_statement_end() const {
    const Token& token = reader_.peek();
    return token.kind == Kind::kBreak || token.kind == Kind::kEnd || token.is("}");
  }

  void end_statement() const {
    if (!at_statement_end()) reader_.unexpected("the end of the line");
  }

  /// Takes `word` if it is used as a keyword here. Before '=' or ':' it is a label, since no word is reserved.
  const Token* accept_keyword(std::string_view word) {
    const bool found = reader_.peek().is(word) && !reader_.peek(1).is("=") && !reader_.peek(1).is(":");
    return found ? &reader_.take() : nullptr;
  }

  void read_name(const Token& keyword, std::string& name) {
    reader_.attributes(keyword, std::array{Attribute{"name", &name}});
  }

  void read_header() {
    next_statement();
    if (!reader_.accept("fir")) reader_.unexpected(fmt::format("the header 'fir {}'", kVersion));
    const Token& token = reader_.peek();
    const int64_t version = reader_.integer();
    if (version < 1) fail_at(token, "there is no version {} of the .fir form", version);
    if (version > kVersion) {
      fail_at(token, "the file has version {} of the .fir form, and this Fusee reads up to version {}; upgrade Fusee",
              version, kVersion);
    }
    end_statement();
  }

  void read_symbol(const Token& keyword) {
    const Token& label = reader_.expect(Kind::kWord, "the symbol's label");
    reader_.declare_symbol(label);
    Symbol& symbol = symbols_.emplace_back(Symbol{label.text});
    if (reader_.accept("=")) symbol.hint = reader_.integer();
    if (symbol.hint < 0) fail_at(label, "the hint for {} is negative", label.text);
    std::string kind(kSymbolKinds[0]);
    reader_.attributes(keyword, std::array{Attribute{"name", &symbol.name}, Attribute{"kind", &kind}});
    const auto* const found = std::ranges::find(kSymbolKinds, kind);
    if (found == kSymbolKinds.end())
      fail_at(label, "the kind of a symbol is one of: {}", fmt::join(kSymbolKinds, ", "));
    symbol.kind = static_cast<Symbol::Kind>(found - kSymbolKinds.begin());
    end_statement();
  }

  void outline_function(const Token& keyword) {
    const Token& label = reader_.expect(Kind::kWord, "the function's label");
    const auto [position, added] = functions_.emplace(label.text, Outline{.name = label.text});
    if (!added) fail_at(label, "the function {} is defined twice", label.text);
    Outline& function = *in_file_order_.emplace_back(&position->second);
    read_name(keyword, function.name);
    reader_.expect("{");
    while (true) {
      if (!next_statement()) fail_at(label, "the function {} has no closing '}}'", label.text);
      if (reader_.accept("}")) return;
      for (const std::string_view word : {"symbol", "function", "entry"}) {
        if (const Token* misplaced = accept_keyword(word)) {
          fail_at(*misplaced, "'{}' cannot be inside the function {}; is a '}}' missing?", word, label.text);
        }
      }
      outline_statement(function);
    }
  }

  void outline_statement(Outline& function) {
    function.statements.push_back(reader_.position());
    reader_.expect(Kind::kWord, "a statement");
    for (bool before_op = true; !at_statement_end();) {
      if (!reader_.take().is("=") || !std::exchange(before_op, false)) continue;
      if (reader_.accept("call")) function.callees.push_back(&reader_.expect(Kind::kWord, "a function's label"));
    }
  }

  Outline& find_function(const Token& label) {
    const auto found = functions_.find(label.text);
    if (found == functions_.end()) fail_at(label, "there is no function {}", label.text);
    return found->second;
  }

  /// Builds depth first. The stack is explicit, since deeply nested calls would overflow the native one.
  void build_with_callees(Outline& root) {
    struct Visit {
      Outline* function;
      size_t next_callee = 0;
    };
    if (std::exchange(root.started, true)) return;
    for (std::vector<Visit> stack{{&root}}; !stack.empty();) {
      auto& [function, next_callee] = stack.back();
      if (next_callee == function->callees.size()) {
        build(*function);
        stack.pop_back();
        continue;
      }
      const Token& label = *function->callees[next_callee++];
      Outline& callee = find_function(label);
      if (callee.index) continue;
      if (callee.started) {
        fail_at(label, "the function {} calls itself{}; recursion is not allowed", callee.name,
                &callee == function ? "" : " by way of " + function->name);
      }
      callee.started = true;
      stack.push_back({&callee});
    }
  }

  void build(Outline& function) {
    Body body{Builder(symbols_)};
    for (const size_t position : function.statements) {
      reader_.seek(position);
      if (const Token* keyword = accept_keyword("output")) {
        read_outputs(*keyword, body);
      } else {
        read_definition(body);
      }
      end_statement();
    }
    function.index = static_cast<int>(module_.functions.size());
    module_.functions.push_back(body.builder.finish(function.name));
  }

  Value read_operand(const Body& body) {
    const Token& label = reader_.expect(Kind::kWord, "an operand");
    const auto found = body.values.find(label.text);
    if (found == body.values.end()) fail_at(label, "{} is not defined above", label.text);
    return found->second;
  }

  std::vector<Value> read_operands(const Body& body) {
    std::vector<Value> operands{read_operand(body)};
    while (reader_.accept(",")) operands.push_back(read_operand(body));
    return operands;
  }

  void read_outputs(const Token& keyword, Body& body) {
    do {
      std::string name = reader_.peek().text;
      const Value value = read_operand(body);
      if (!reader_.peek().is(",")) read_name(keyword, name);
      body.builder.output(std::move(name), value);
    } while (reader_.accept(","));
  }

  /// Gives a position to the Errors of type inference and of arithmetic on sizes.
  template <class Read>
  static auto located(const Token& token, Read read) {
    try {
      return read();
    } catch (const SyntaxError&) {
      throw;
    } catch (const Error& error) {
      fail_at(token, "{}", error.what());
    }
  }

  void read_definition(Body& body) {
    const Token& label = reader_.take();
    if (body.values.contains(label.text)) fail_at(label, "{} is defined twice", label.text);
    std::optional<Type> stated;
    if (reader_.accept(":")) stated = located(reader_.peek(), [&] { return reader_.type(); });
    reader_.expect("=");
    const Value value = located(reader_.peek(), [&] { return read_node(label, body); });
    if (stated && *stated != value.type()) {
      fail_at(label, "{} is said to be {}, but it is {}", label.text, describe(*stated), describe(value.type()));
    }
    body.values.emplace(label.text, value);
  }

  Value read_node(const Token& label, Body& body) {
    const Token& word = reader_.expect(Kind::kWord, "an op");
    std::optional<Op> op = blank_op(word.text);
    if (!op) fail_at(word, "there is no op {}", word.text);
    const std::vector<Value> operands = read_arguments(*op, label, body);
    Origin origin;
    reader_.attributes(word, attributes_of(*op, origin));
    if (auto* call = std::get_if<op::Call>(&*op)) call->type = result_type(*call, operands);
    body.builder.set_origin(std::move(origin));
    const Value value = body.builder.add(std::move(*op), operands);
    static_cast<void>(value.type().bytes());  // Throws if it overflows.
    return value;
  }

  /// Reads what comes between the op's word and its attributes, and returns the operands.
  std::vector<Value> read_arguments(Op& op, const Token& label, Body& body) {
    std::vector<Value> operands;
    if (auto* parameter = std::get_if<op::Parameter>(&op)) {
      *parameter = {body.parameters++, label.text, reader_.type()};
    } else if (auto* constant = std::get_if<op::Constant>(&op)) {
      constant->dtype = reader_.dtype();
      constant->value = reader_.scalar(constant->dtype);
    } else if (auto* call = std::get_if<op::Call>(&op)) {
      call->callee = find_function(reader_.take()).index.value();
      reader_.expect("(");
      if (!reader_.peek().is(")")) operands = read_operands(body);
      reader_.expect(")");
    } else if (!std::holds_alternative<op::Iota>(op)) {
      operands = read_operands(body);
    }
    return operands;
  }

  Type result_type(const op::Call& call, std::span<const Value> operands) const {
    std::vector<const Type*> types;
    for (const Value& operand : operands) types.push_back(&operand.type());
    return call_type(module_.functions[call.callee], call.result, types);
  }

  std::string describe(const Type& type) const { return to_string(type, reader_.symbol_labels()); }

  Reader reader_;
  std::vector<Symbol> symbols_;
  std::unordered_map<std::string, Outline> functions_;
  std::vector<Outline*> in_file_order_;
  Module module_;
};

}  // namespace
}  // namespace fusee::text

namespace fusee {

Module parse_module(std::string_view text, std::string_view name) {
  try {
    trace::Span span("parse");
    span.describe("{} bytes", text.size());
    Module module = text::Parser(text).parse();
    span.next("verify");
    span.describe("{} functions", module.functions.size());
    verify(module);
    return module;
  } catch (const text::SyntaxError& error) {
    fail("{}:{}", name, error.what());
  }
}

}  // namespace fusee
