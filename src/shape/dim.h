// Dim, the symbolic integer expression that describes sizes, strides and loop indices, with its arithmetic.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

namespace fusee {

struct Atom;
using AtomPtr = std::shared_ptr<const Atom>;

/// A coefficient times a sorted product of atoms.
struct Term {
  int64_t coefficient = 0;
  std::vector<AtomPtr> factors;
};

/// A size, stride or index: an integer polynomial over atoms, always in one canonical form.
///
/// `==` compares that form. Dims that compare equal have the same value at every size, but the converse does not hold.
/// Arithmetic that overflows 64 bits throws an Error.
class Dim {
 public:
  Dim() = default;
  Dim(int64_t constant) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  explicit Dim(AtomPtr atom);
  /// The sum of `terms`, in any order; a term without factors is a constant.
  explicit Dim(std::vector<Term> terms);

  /// The size that a call passes at position `id`. It is never negative.
  static Dim symbol(int id);
  /// A loop variable in [0, extent). `id` is below kMaxIndices.
  static Dim index(int id, const Dim& extent);
  /// `value`, which the caller promises is in [0, extent) wherever the result is used.
  static Dim within(const Dim& value, const Dim& extent);
  static constexpr int kMaxIndices = 64;

  bool is_constant() const { return !terms_; }
  /// The value of a constant Dim.
  int64_t constant() const;
  /// offset() is the constant term, and terms() are all the others.
  int64_t offset() const { return constant_; }
  std::span<const Term> terms() const { return terms_ ? std::span(*terms_) : std::span<const Term>(); }
  /// The atom, if this Dim is a single atom with coefficient 1 and no offset; otherwise null.
  const Atom* as_atom() const;

  /// Bit `id` is set for each loop variable that appears.
  uint64_t indices() const;
  uint64_t hash() const;

  /// The value when symbol `i` is `sizes[i]`. No loop variable may appear.
  int64_t evaluate(std::span<const int64_t> sizes) const;

  friend bool operator==(const Dim& a, const Dim& b);
  friend Dim operator+(const Dim& a, const Dim& b);

 private:
  int64_t constant_ = 0;
  std::shared_ptr<const std::vector<Term>> terms_;
};

/// A factor that polynomial arithmetic cannot take apart: a symbol, a loop variable, or a non-polynomial function of
/// two Dims.
struct Atom {
  enum class Kind : uint8_t { kSymbol, kIndex, kFloorDiv, kMin, kMax, kWithin };
  Kind kind;
  int id;  ///< Of a symbol or an index.
  Dim a;   ///< The left operand; the value of kWithin.
  Dim b;   ///< The right operand; the extent of kIndex and kWithin.
  uint64_t indices;
  uint64_t hash;
};

AtomPtr make_atom(Atom::Kind kind, int id, Dim a, Dim b);
bool operator==(const Atom& a, const Atom& b);

Dim operator-(const Dim& a);
Dim operator-(const Dim& a, const Dim& b);
Dim operator*(const Dim& a, const Dim& b);
inline Dim& operator+=(Dim& a, const Dim& b) { return a = a + b; }
inline Dim& operator*=(Dim& a, const Dim& b) { return a = a * b; }

/// Rounds down, as Python does. Only empty tensors divide by zero, and the result is then unspecified.
Dim floor_div(const Dim& a, const Dim& b);
Dim ceil_div(const Dim& a, const Dim& b);
Dim mod(const Dim& a, const Dim& b);
Dim round_up(const Dim& a, const Dim& multiple);
/// a / b, where the polynomials divide with no remainder.
std::optional<Dim> exact_div(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);

/// True only if the relation holds for all values of the symbols and loop variables. False means "not proven".
bool provably_le(const Dim& a, const Dim& b);
bool provably_within(const Dim& value, const Dim& extent);

/// Replaces each symbol or index for which `replacement` has a value, drops the promises of Dim::within,
/// and simplifies again.
Dim substitute(const Dim& dim, const std::function<std::optional<Dim>(const Atom&)>& replacement);
Dim substitute_index(const Dim& dim, int id, const Dim& value);
/// Replaces each Dim::within(value, extent) by its value.
Dim without_promises(const Dim& dim);

bool has_symbol(const Dim& dim, int id);
/// Inserts the ids of the symbols in `dim`.
void add_symbols(const Dim& dim, std::set<int>& symbols);

/// How much `dim` grows when loop variable `id` grows by 1, if that amount depends on no loop variable.
std::optional<Dim> stride_along(const Dim& dim, int id);

/// Symbol `i` prints as `symbol_names[i]`, or as "s<i>" beyond them: "2*n + floordiv(m + 1, 2)".
std::string to_string(const Dim& dim, std::span<const std::string> symbol_names = {});

struct DimHash {
  size_t operator()(const Dim& dim) const { return dim.hash(); }
};

}  // namespace fusee
