#include "graph/text_reader.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <limits>

#include "graph/scalar.h"
#include "support/overloaded.h"

namespace fusee::text {
namespace {

using Kind = Token::Kind;

constexpr int kMaxNesting = 100;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::string describe(const Token& token) {
  constexpr size_t kLongest = 40;
  switch (token.kind) {
    case Kind::kEnd: return "the end of the file";
    case Kind::kString: return "a string";
    case Kind::kBreak: return token.text == ";" ? "';'" : "the end of the line";
    default: return fmt::format("'{}{}'", token.text.substr(0, kLongest), token.text.size() > kLongest ? "..." : "");
  }
}

template <class T>
T parse_number(const Token& token, bool negative, std::string_view what, DType dtype) {
  const std::string text = (negative ? "-" : "") + token.text;
  T value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (end != text.data() + text.size()) fail_at(token, "expected {}, but found {}", what, describe(token));
  if (error != std::errc()) fail_at(token, "{} does not fit in {}", describe(token), to_string(dtype));
  return value;
}

}  // namespace

const Token& Reader::peek(size_t ahead) const {
  const Token& token = tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
  if (token.kind == Kind::kInvalid) fail_at(token, "{}", token.text);
  return token;
}

const Token& Reader::take() {
  const Token& token = peek();
  ++position_;
  return token;
}

bool Reader::accept(std::string_view spelling) {
  if (!peek().is(spelling)) return false;
  take();
  return true;
}

void Reader::expect(std::string_view spelling) {
  if (!accept(spelling)) unexpected(fmt::format("'{}'", spelling));
}

const Token& Reader::expect(Kind kind, std::string_view what) {
  if (peek().kind != kind) unexpected(what);
  return take();
}

void Reader::unexpected(std::string_view what) const {
  fail_at(peek(), "expected {}, but found {}", what, describe(peek()));
}

void Reader::declare_symbol(const Token& label) {
  const bool added = symbols_.emplace(label.text, Dim::symbol(static_cast<int>(symbols_.size()))).second;
  if (!added) fail_at(label, "the symbol {} is defined twice", label.text);
  symbol_labels_.push_back(label.text);
}

int64_t Reader::magnitude(bool negative) {
  return parse_number<int64_t>(expect(Kind::kNumber, "an integer"), negative, "an integer", DType::kI64);
}

int64_t Reader::integer() { return magnitude(accept("-")); }

int Reader::small_integer() { return static_cast<int>(std::get<int64_t>(scalar(DType::kI32))); }

double Reader::nan_value() {
  uint64_t fraction = kPlainNanFraction;
  if (accept("(")) {
    const Token& token = peek();
    fraction = magnitude(false);
    if (fraction == 0 || fraction > kFractionMask) fail_at(token, "a NaN's bits are from 1 to {}", kFractionMask);
    expect(")");
  }
  return std::bit_cast<double>(bits_of(kInfinity) | fraction);
}

double Reader::real(DType dtype) {
  const bool negative = accept("-");
  if (accept("inf")) return negative ? -kInfinity : kInfinity;
  if (accept("nan")) return negative ? -nan_value() : nan_value();
  const Token& token = expect(Kind::kNumber, "a number");
  if (dtype == DType::kF64) return parse_number<double>(token, negative, "a number", dtype);
  const double value = std::get<double>(convert(parse_number<float>(token, negative, "a number", dtype), dtype));
  if (std::isinf(value)) fail_at(token, "{} does not fit in {}", describe(token), to_string(dtype));
  return value;
}

Scalar Reader::scalar(DType dtype) {
  if (is_float(dtype)) return real(dtype);
  if (dtype == DType::kBool) {
    if (accept("true")) return int64_t{1};
    if (accept("false")) return int64_t{0};
    unexpected("true or false");
  }
  const Token& token = peek();
  const int64_t value = integer();
  if (convert(value, dtype) != Scalar(value)) fail_at(token, "{} does not fit in {}", value, to_string(dtype));
  return value;
}

DType Reader::dtype() {
  std::string names;
  for (const DType dtype : kDTypes) {
    if (accept(to_string(dtype))) return dtype;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", to_string(dtype));
  }
  unexpected(fmt::format("a dtype ({})", names));
}

ReduceKind Reader::reduce_kind() {
  for (const ReduceKind kind : {ReduceKind::kSum, ReduceKind::kProd, ReduceKind::kMin, ReduceKind::kMax}) {
    if (accept(to_string(kind))) return kind;
  }
  unexpected("sum, prod, min or max");
}

Dim Reader::dim(int depth) {
  if (depth > kMaxNesting) fail_at(peek(), "a size is nested more than {} deep", kMaxNesting);
  // The terms are collected first and normalised once, since a sum may have thousands of them.
  std::vector<Term> terms;
  for (bool negative = accept("-");; negative = take().is("-")) {
    // The sign is read with the number, since the least i64 has no positive counterpart.
    Dim product = peek().kind == Kind::kNumber ? magnitude(negative) : factor(depth) * (negative ? -1 : 1);
    while (accept("*")) product *= factor(depth);
    terms.insert(terms.end(), product.terms().begin(), product.terms().end());
    if (product.offset() != 0) terms.push_back({product.offset(), {}});
    if (!peek().is("+") && !peek().is("-")) return Dim(std::move(terms));
  }
}

Dim Reader::factor(int depth) {
  if (peek().kind == Kind::kNumber || peek().is("-")) return integer();
  if (accept("(")) {
    Dim inner = dim(depth + 1);
    expect(")");
    return inner;
  }
  const Token& word = expect(Kind::kWord, "a size");
  if (!accept("(")) {
    const auto found = symbols_.find(word.text);
    if (found == symbols_.end()) fail_at(word, "there is no symbol {0}; declare it with 'symbol {0}'", word.text);
    return found->second;
  }
  if (!word.is("floordiv") && !word.is("min") && !word.is("max")) {
    fail_at(word, "a size can call floordiv, min or max, but not {}", word.text);
  }
  const Dim a = dim(depth + 1);
  expect(",");
  const Dim b = dim(depth + 1);
  expect(")");
  if (!word.is("floordiv")) return word.is("min") ? min(a, b) : max(a, b);
  if (b == 0) fail_at(word, "a size is divided by zero");
  return floor_div(a, b);
}

template <class Read>
auto Reader::list(Read read) -> std::vector<decltype(read())> {
  std::vector<decltype(read())> values;
  expect("[");
  while (!accept("]")) {
    values.push_back(read());
    if (!accept(",") && !peek().is("]")) unexpected("',' or ']'");
  }
  return values;
}

Type Reader::type() {
  return {dtype(), list([&] { return dim(); })};
}

template <class T>
void Reader::window_column(WindowColumn<T> column) {
  const Token& start = peek();
  const std::vector<T> values = list([&] {
    if constexpr (std::same_as<T, Dim>) {
      return dim();
    } else {
      return integer();
    }
  });
  std::vector<op::WindowAxis>& window = *column.window;
  if (!window.empty() && window.size() != values.size()) {
    fail_at(start, "this list has {} values, but an earlier one has {}", values.size(), window.size());
  }
  window.resize(values.size());
  for (size_t axis = 0; axis < values.size(); ++axis) window[axis].*column.member = values[axis];
}

void Reader::field(const Field& field) {
  if (!std::holds_alternative<bool*>(field)) expect("=");
  const auto cases = Overloaded{
      [](bool* flag) { *flag = true; },
      [&](int* number) { *number = small_integer(); },
      [&](int64_t* number) { *number = integer(); },
      [&](double* number) { *number = real(DType::kF64); },
      [&](std::string* string) { *string = expect(Kind::kString, "a string in double quotes").text; },
      [&](ReduceKind* kind) { *kind = reduce_kind(); },
      [&](Dim* size) { *size = dim(); },
      [&](std::optional<Dim>* size) { *size = dim(); },
      [&](std::optional<DType>* to) { *to = dtype(); },
      [&](std::vector<int>* numbers) { *numbers = list([&] { return small_integer(); }); },
      [&](std::vector<Dim>* sizes) { *sizes = list([&] { return dim(); }); },
      [&]<class T>(WindowColumn<T> column) { window_column(column); },
  };
  std::visit(cases, field);
}

void Reader::attributes(const Token& owner, std::span<const Attribute> attributes) {
  std::vector<bool> given(attributes.size());
  while (peek().kind == Kind::kWord) {
    const Token& word = take();
    const size_t i = std::ranges::find(attributes, word.text, &Attribute::name) - attributes.begin();
    if (i == attributes.size()) {
      std::string names;
      for (const Attribute& known : attributes) names += fmt::format("{}{}", names.empty() ? "" : ", ", known.name);
      fail_at(word, "{} has no attribute {}; it has {}", owner.text, describe(word), names);
    }
    if (given[i]) fail_at(word, "{} is given twice", word.text);
    given[i] = true;
    field(attributes[i].field);
  }
  if (peek().kind != Kind::kBreak && peek().kind != Kind::kEnd && !peek().is("{") && !peek().is("}")) {
    unexpected("an attribute or the end of the line");
  }
  for (size_t i = 0; i < attributes.size(); ++i) {
    if (attributes[i].required && !given[i])
      fail_at(owner, "{} needs the attribute {}", owner.text, attributes[i].name);
  }
}

}  // namespace fusee::text
