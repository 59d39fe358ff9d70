#include "import/pt2/expression.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "graph/value.h"
#include "support/error.h"

namespace fusee::pt2 {
namespace {

enum Level : uint8_t { kOr, kAnd, kNot, kComparison, kBits, kShift, kSum, kProduct, kSign, kPower };

struct Operator {
  std::string_view text;
  std::string_view function;
  Level level;
};

/// An operator comes before any that is a prefix of it, as "<=" does before "<".
constexpr Operator kOperators[] = {
    {"or", "or_", kOr},           {"and", "and_", kAnd},      {"==", "eq", kComparison}, {"!=", "ne", kComparison},
    {"<=", "le", kComparison},    {">=", "ge", kComparison},  {"<<", "lshift", kShift},  {">>", "rshift", kShift},
    {"<", "lt", kComparison},     {">", "gt", kComparison},   {"|", "or_", kBits},       {"&", "and_", kBits},
    {"+", "add", kSum},           {"-", "sub", kSum},         {"**", "pow", kPower},     {"*", "mul", kProduct},
    {"//", "floordiv", kProduct}, {"/", "truediv", kProduct}, {"%", "mod", kProduct},
};

bool is_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

class Parser {
 public:
  Parser(Builder& builder, std::string_view text, const LookUp& look_up)
      : builder_(builder), rest_(text), look_up_(look_up) {}

  Number whole() {
    const Number result = expression(kOr);
    expect("");
    require<Unsupported>(rest_.empty(), "an expression goes on with '{}'", rest_.substr(0, 20));
    return result;
  }

 private:
  bool sees(std::string_view token) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    const bool longer =
        !token.empty() && is_word(token[0]) && rest_.size() > token.size() && is_word(rest_[token.size()]);
    return rest_.starts_with(token) && !longer;
  }

  bool accept(std::string_view token) {
    if (!sees(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) { require<Unsupported>(accept(token), "an expression lacks '{}'", token); }

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  /// A name, or the text in quotes.
  std::string word() {
    for (const std::string_view quote : {"'", "\""}) {
      if (!accept(quote)) continue;
      const std::string_view text = take(rest_.find(quote));
      expect(quote);
      return std::string(text);
    }
    const std::string_view name = take(std::ranges::find_if_not(rest_, is_word) - rest_.begin());
    require<Unsupported>(!name.empty(), "an expression has '{}' where a name belongs", rest_.substr(0, 20));
    return std::string(name);
  }

  Number call(std::string_view function, std::initializer_list<Number> operands) {
    return calculate(builder_, function, operands);
  }

  Number expression(int least) {
    constexpr int kDeepest = 100;
    require<Unsupported>(++depth_ <= kDeepest, "an expression is nested more than {} deep", kDeepest);
    Number left = accept("not") ? call("not_", {expression(kNot)})
                  : accept("-") ? call("neg", {expression(kSign)})
                                : primary();
    std::optional<Number> compared;  // The middle of a < b < c.
    for (;;) {
      const auto* found = std::ranges::find_if(kOperators, [&](const Operator& each) { return sees(each.text); });
      if (found == std::end(kOperators) || found->level < least) break;
      expect(found->text);
      const Number right = expression(found->level == kPower ? kSign : found->level + 1);
      const bool chained = compared && found->level == kComparison;
      left = chained ? call("and_", {left, call(found->function, {*compared, right})})
                     : call(found->function, {left, right});
      compared = found->level == kComparison ? std::optional(right) : std::nullopt;
    }
    --depth_;
    return left;
  }

  /// Reads the number that `text` begins with, and removes it.
  Number number(std::string_view& text) {
    int64_t whole = 0;
    double real = 0;
    const char* const begin = text.data();
    const auto as_whole = std::from_chars(begin, begin + text.size(), whole);
    const auto as_real = std::from_chars(begin, begin + text.size(), real);
    require<Unsupported>(as_real.ec == std::errc(), "'{}' is no number", text.substr(0, 20));
    text.remove_prefix(as_real.ptr - begin);
    if (as_whole.ec == std::errc() && as_whole.ptr == as_real.ptr) return whole;
    return constant(builder_, DType::kF64, real);
  }

  Number primary() {
    if (accept("(")) {
      const Number inner = expression(kOr);
      expect(")");
      return inner;
    }
    if (!rest_.empty() && std::isdigit(static_cast<unsigned char>(rest_[0])) != 0) return number(rest_);
    if (accept("True")) return truth(true);
    if (accept("False")) return truth(false);
    std::vector<std::string> path{word()};
    for (;;) {
      if (accept(".")) {
        path.push_back(word());
      } else if (accept("[")) {
        path.push_back(word());
        expect("]");
      } else if (!accept("()")) {
        return accept("(") ? arguments_of(path.back()) : look_up_(path);
      }
    }
  }

  Number arguments_of(const std::string& function) {
    if (function == "Symbol" || function == "Float") {
      const std::string text = word();
      take(rest_.find(')'));  // Its keywords.
      expect(")");
      std::string_view digits = text;
      return function == "Symbol" ? look_up_({&text, 1}) : call("float", {number(digits)});
    }
    std::vector<Number> operands{expression(kOr)};
    while (accept(",")) operands.push_back(expression(kOr));
    expect(")");
    return calculate(builder_, function, operands);
  }

  Builder& builder_;
  std::string_view rest_;
  const LookUp& look_up_;
  int depth_ = 0;
};

}  // namespace

Number evaluate(Builder& builder, std::string_view expression, const LookUp& look_up) {
  return Parser(builder, expression, look_up).whole();
}

}  // namespace fusee::pt2
