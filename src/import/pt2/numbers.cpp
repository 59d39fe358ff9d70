#include "import/pt2/numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/math.h"
#include "support/error.h"
#include "support/overloaded.h"

namespace fusee::pt2 {
namespace {

using enum ScalarOp;
using Exact = std::optional<Number>;

/// The most terms in a symbolic result. Products of sums would otherwise grow without bound.
constexpr size_t kMostTerms = 64;

/// A function, with an implementation for each kind of Number. A unary function receives its operand twice.
struct Function {
  std::string_view names;
  int arity;  ///< With more operands than two, it is applied from the left.
  Value (*on_tensors)(Value, Value);
  Exact (*on_sizes)(const Dim&, const Dim&) = nullptr;
  Exact (*on_ratios)(const Ratio&, const Ratio&) = nullptr;
  Exact (*on_conditions)(const Dim&, const Dim&) = nullptr;
};

Value real(Value x) { return cast(x, DType::kF64); }
Value arithmetic(Value x) { return x.dtype() == DType::kBool ? cast(x, DType::kI64) : x; }

template <ScalarOp kOp>
Value binary(Value a, Value b) {
  return elementwise(kOp, arithmetic(a), arithmetic(b));
}

template <ScalarOp kOp>
Value to_integer(Value x, Value /*again*/) {
  return cast(is_float(x.dtype()) ? elementwise(kOp, {x}) : x, DType::kI64);
}

Exact same(const Dim& a, const Dim& /*again*/) { return a; }

Exact power(const Dim& base, const Dim& exponent) {
  if (!exponent.is_constant() || exponent.constant() < 0 || exponent.constant() > (base.is_constant() ? 62 : 8))
    return {};
  Dim product = 1;
  for (int64_t i = 0; i < exponent.constant() && product.terms().size() <= kMostTerms; ++i) product *= base;
  return product;
}

/// A float holds such a product exactly only if the denominators are powers of two.
Exact multiply(const Ratio& a, const Ratio& b) {
  constexpr int64_t kFinest = 1 << 16;
  const auto exact = [](int64_t denominator) {
    return denominator <= kFinest && std::has_single_bit<uint64_t>(denominator);
  };
  if (!exact(a.denominator) || !exact(b.denominator)) return {};
  return Ratio{a.numerator * b.numerator, a.denominator * b.denominator};
}

Exact divide(const Ratio& a, const Ratio& b) {
  if (a.denominator != 1 || b.denominator != 1 || !b.numerator.is_constant() || b.numerator.constant() <= 0) return {};
  return Ratio{a.numerator, b.numerator.constant()};
}

Exact truncate(const Ratio& a, const Ratio& /*again*/) {
  return floor_div(max(a.numerator, 0), a.denominator) + ceil_div(min(a.numerator, 0), a.denominator);
}

using D = const Dim&;
using R = const Ratio&;

constexpr Function kFunctions[] = {
    {" add Add ", 2, binary<kAdd>, [](D a, D b) -> Exact { return a + b; }},
    {" sub ", 2, binary<kSub>, [](D a, D b) -> Exact { return a - b; }},
    {" mul Mul ", 2, binary<kMul>, [](D a, D b) -> Exact { return a * b; }, multiply},
    {" truediv IntTrueDiv FloatTrueDiv Rational ", 2, [](Value a, Value b) { return real(a) / real(b); }, nullptr,
     divide},
    {" floordiv FloorDiv CleanDiv ", 2, ops::floor_divide, [](D a, D b) -> Exact { return floor_div(a, b); }},
    {" mod Mod PythonMod ", 2, ops::remainder, [](D a, D b) -> Exact { return mod(a, b); }},
    {" pow Pow PowByNatural FloatPow ", 2, ops::power, power},
    {" lshift LShift ", 2, binary<kShl>},
    {" rshift RShift ", 2, binary<kShr>},
    {" max sym_max Max ", 2, ops::larger, [](D a, D b) -> Exact { return max(a, b); }},
    {" min sym_min Min ", 2, ops::smaller, [](D a, D b) -> Exact { return min(a, b); }},
    {" neg ", 1, [](Value x, Value) { return -arithmetic(x); }, [](D a, D) -> Exact { return -a; }},
    {" abs Abs ", 1, [](Value x, Value) { return abs(arithmetic(x)); }, [](D a, D) -> Exact { return max(a, -a); }},
    {" pos Identity Integer ", 1, [](Value x, Value) { return x; }, same},
    {" sqrt sym_sqrt _sym_sqrt OpaqueUnaryFn_sqrt ", 1, [](Value x, Value) { return sqrt(real(x)); }},

    {" float sym_float ToFloat ", 1, [](Value x, Value) { return real(x); }, nullptr,
     [](R a, R) -> Exact { return a; }},
    {" int sym_int trunc TruncToInt ", 1, to_integer<kTrunc>, same, truncate},
    {" floor FloorToInt ", 1, to_integer<kFloor>, same,
     [](R a, R) -> Exact { return floor_div(a.numerator, a.denominator); }},
    {" ceil CeilToInt ceiling ", 1, to_integer<kCeil>, same,
     [](R a, R) -> Exact { return ceil_div(a.numerator, a.denominator); }},
    {" round RoundToInt ", 1, to_integer<kRound>, same},

    {" eq ", 2, binary<kEq>, [](D a, D b) -> Exact { return Condition{min(a - b, b - a)}; }},
    {" ne ", 2, binary<kNe>, [](D a, D b) -> Exact { return Condition{max(a - b, b - a) - 1}; }},
    {" lt ", 2, binary<kLt>, [](D a, D b) -> Exact { return Condition{b - a - 1}; }},
    {" le ", 2, binary<kLe>, [](D a, D b) -> Exact { return Condition{b - a}; }},
    {" gt ", 2, [](Value a, Value b) { return binary<kLt>(b, a); },
     [](D a, D b) -> Exact { return Condition{a - b - 1}; }},
    {" ge ", 2, [](Value a, Value b) { return binary<kLe>(b, a); }, [](D a, D b) -> Exact { return Condition{a - b}; }},
    {" and_ ", 2, [](Value a, Value b) { return a & b; }, nullptr, nullptr,
     [](D a, D b) -> Exact { return Condition{min(a, b)}; }},
    {" or_ ", 2, [](Value a, Value b) { return a | b; }, nullptr, nullptr,
     [](D a, D b) -> Exact { return Condition{max(a, b)}; }},
    {" not_ sym_not ", 1, [](Value x, Value) { return ~cast(x, DType::kBool); }, nullptr, nullptr,
     [](D a, D) -> Exact { return Condition{-a - 1}; }},
};

std::string_view short_name(std::string_view name) { return name.substr(name.rfind('.') + 1); }

const Function* find(std::string_view name) {
  const std::string word = fmt::format(" {} ", short_name(name));
  const auto* found = std::ranges::find_if(
      kFunctions, [&](const Function& each) { return each.names.find(word) != std::string_view::npos; });
  return found == std::end(kFunctions) ? nullptr : found;
}

/// The number as a Ratio. A constant float qualifies if it is a small positive integer over a power of two.
std::optional<Ratio> as_ratio(const Number& number) {
  if (const Dim* size = std::get_if<Dim>(&number)) return Ratio{*size};
  if (const Ratio* ratio = std::get_if<Ratio>(&number)) return *ratio;
  const Value* value = std::get_if<Value>(&number);
  if (!value || !is_float(value->dtype()) || !constant_value(*value)) return std::nullopt;
  for (int64_t denominator = 1; denominator <= 1024; denominator *= 2) {
    const double scaled = std::get<double>(*constant_value(*value)) * static_cast<double>(denominator);
    if (scaled == std::trunc(scaled) && scaled > 0 && scaled < 0x1p20)
      return Ratio{static_cast<int64_t>(scaled), denominator};
  }
  return std::nullopt;
}

Exact exactly(const Function& function, const Number& a, const Number& b) {
  if (function.on_sizes && std::holds_alternative<Dim>(a) && std::holds_alternative<Dim>(b))
    return function.on_sizes(std::get<Dim>(a), std::get<Dim>(b));
  if (function.on_conditions && std::holds_alternative<Condition>(a) && std::holds_alternative<Condition>(b))
    return function.on_conditions(std::get<Condition>(a).slack, std::get<Condition>(b).slack);
  if (!function.on_ratios) return {};
  const std::optional<Ratio> left = as_ratio(a);
  const std::optional<Ratio> right = as_ratio(b);
  return left && right ? function.on_ratios(*left, *right) : Exact();
}

/// Counts the atoms of `dim` as a tree. Stops soon after the count passes `most`.
int64_t count_atoms(const Dim& dim, int64_t most) {
  int64_t count = 0;
  for (const Term& term : dim.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (++count > most) return count;
      count += count_atoms(atom->a, most - count);
      count += count_atoms(atom->b, most - count);
    }
  }
  return count;
}

bool is_manageable(const Number& number) {
  constexpr int64_t kMostAtoms = 256;
  const Dim dim =
      std::visit(Overloaded{[](const Dim& size) { return size; }, [](const Ratio& ratio) { return ratio.numerator; },
                            [](const Condition& condition) { return condition.slack; }, [](Value) { return Dim(); }},
                 number);
  return dim.terms().size() <= kMostTerms && count_atoms(dim, kMostAtoms) <= kMostAtoms;
}

Number apply(Builder& builder, const Function& function, const Number& a, const Number& b) {
  // Only a tensor's division raises for a divisor of 0, which a size from data may be.
  const Dim* divisor = function.on_tensors == ops::floor_divide || function.on_tensors == ops::remainder
                           ? std::get_if<Dim>(&b)
                           : nullptr;
  const bool may_raise = divisor != nullptr && is_from_data(*divisor, builder.symbols()) && !provably_le(1, *divisor);
  if (const Exact result = exactly(function, a, b); result && !may_raise && is_manageable(*result)) return *result;
  Value left = as_tensor(builder, a);
  Value right = as_tensor(builder, b);
  const DType dtype = std::max(left.dtype(), right.dtype());
  return function.on_tensors(cast(left, dtype), cast(right, dtype));
}

}  // namespace

Number truth(bool value) { return Condition{value ? 0 : -1}; }

Value as_tensor(Builder& builder, const Number& number) {
  return std::visit(
      Overloaded{[&](const Dim& size) { return size_value(builder, size); },
                 [&](const Ratio& ratio) { return real(size_value(builder, ratio.numerator)) / ratio.denominator; },
                 [&](const Condition& condition) { return size_value(builder, condition.slack) >= 0; },
                 [](Value value) { return value; }},
      number);
}

bool is_function(std::string_view name) { return find(name) != nullptr || short_name(name) == "sym_ite"; }

Number calculate(Builder& builder, std::string_view function, std::span<const Number> operands) {
  if (short_name(function) == "sym_ite" && operands.size() == 3) {
    const Value chosen = as_tensor(builder, operands[1]);
    return select(cast(as_tensor(builder, operands[0]), DType::kBool), chosen,
                  cast(as_tensor(builder, operands[2]), chosen.dtype()));
  }
  const Function* found = find(function);
  require<Unsupported>(found != nullptr && (found->arity == 1 ? operands.size() == 1 : operands.size() >= 2),
                       "Fusee has no function {} of {} numbers", function, operands.size());
  Number result = apply(builder, *found, operands[0], operands[found->arity - 1]);
  for (size_t i = 2; i < operands.size(); ++i) result = apply(builder, *found, result, operands[i]);
  return result;
}

}  // namespace fusee::pt2
