// A short way for a handler to build its op from other ops, with their type promotion and their checks.
#pragma once

#include "import/aten/table.h"

namespace fusee::aten {

inline Argument as_argument(Argument argument) { return argument; }
/// An empty Value is None.
inline Argument as_argument(Value x) { return x ? Argument{x} : Argument(); }
inline Argument as_argument(const Dim& size) { return {size}; }
inline Argument as_argument(int whole) { return {Dim(whole)}; }
inline Argument as_argument(double number) { return {number}; }
inline Argument as_argument(bool flag) { return {flag}; }
inline Argument as_argument(DType dtype) { return {dtype}; }
template <class T>
Argument as_argument(const std::vector<T>& items) {
  Argument::List list;
  for (const T& item : items) list.push_back(as_argument(item));
  return {std::move(list)};
}

/// The first result of call().
template <class... Arguments>
Value result_of(const Call& caller, std::string_view op, const Arguments&... arguments) {
  return call(caller, op, {as_argument(arguments)...})[0];
}

}  // namespace fusee::aten
