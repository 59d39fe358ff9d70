#include "shape/type.h"

#include <algorithm>

namespace fusee {

Dim numel(std::span<const Dim> shape) {
  Dim product = 1;
  for (const Dim& size : shape) product *= size;
  return product;
}

std::vector<Dim> dense_strides(const Shape& shape) {
  std::vector<Dim> strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

std::vector<int64_t> evaluate(const Shape& shape, std::span<const int64_t> sizes) {
  std::vector<int64_t> values;
  values.reserve(shape.size());
  for (const Dim& size : shape) values.push_back(size.evaluate(sizes));
  return values;
}

Dim flatten(std::span<const Dim> index, std::span<const Dim> shape) {
  Dim position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) position = position * shape[axis] + index[axis];
  return position;
}

std::vector<Dim> unflatten(const Dim& position, std::span<const Dim> shape) {
  std::vector<Dim> index(shape.size());
  size_t first = 0;  // The outermost axis that moves needs no division.
  while (first < shape.size() && shape[first] == 1) ++first;
  Dim rest = position;
  for (size_t axis = shape.size(); axis-- > first;) {
    const Dim outer = axis == first ? Dim(0) : floor_div(rest, shape[axis]);
    index[axis] = Dim::within(rest - outer * shape[axis], shape[axis]);
    rest = outer;
  }
  return index;
}

bool is_from_data(const Dim& dim, std::span<const Symbol> symbols) {
  return std::ranges::any_of(dim.terms(), [&](const Term& term) {
    return std::ranges::any_of(term.factors, [&](const AtomPtr& atom) {
      if (atom->kind != Atom::Kind::kSymbol) return is_from_data(atom->a, symbols) || is_from_data(atom->b, symbols);
      return atom->id < std::ssize(symbols) && symbols[atom->id].kind != Symbol::Kind::kGiven;
    });
  });
}

bool is_from_data(std::span<const Dim> dims, std::span<const Symbol> symbols) {
  return std::ranges::any_of(dims, [&](const Dim& dim) { return is_from_data(dim, symbols); });
}

std::vector<int64_t> with_own_symbols(std::span<const int64_t> sizes, std::span<const Symbol> symbols) {
  std::vector<int64_t> all(sizes.begin(), sizes.end());
  while (all.size() < symbols.size() && symbols[all.size()].kind != Symbol::Kind::kGiven)
    all.push_back(symbols[all.size()].hint);
  return all;
}

std::vector<std::string> names_of(std::span<const Symbol> symbols) {
  std::vector<std::string> names;
  for (const Symbol& symbol : symbols) names.push_back(symbol.name);
  return names;
}

std::vector<int64_t> hints_of(std::span<const Symbol> symbols) {
  std::vector<int64_t> hints;
  for (const Symbol& symbol : symbols) hints.push_back(symbol.hint);
  return hints;
}

std::string to_string(const Shape& shape, std::span<const std::string> symbol_names) {
  std::string text = "[";
  for (const Dim& size : shape) text += (text.size() > 1 ? ", " : "") + to_string(size, symbol_names);
  return text + "]";
}

std::string to_string(const Type& type, std::span<const std::string> symbol_names) {
  return std::string(to_string(type.dtype)) + to_string(type.shape, symbol_names);
}

}  // namespace fusee
