// Fusee's exception types, and the checks that throw them: require() for a user's mistake, invariant() for a bug in
// Fusee.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace fusee {

/// A mistake in what the user gave us. The message names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Valid input that Fusee cannot compile.
class Unsupported : public Error {
 public:
  using Error::Error;
};

/// A kernel met an index outside its tensor.
class IndexError : public Error {
 public:
  using Error::Error;
};

/// A kernel divided an integer by zero.
class ZeroDivisionError : public Error {
 public:
  using Error::Error;
};

/// A fault in Fusee itself.
class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

template <class E = Error, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw E(fmt::format(format, std::forward<Args>(args)...));
}

/// Checks the user's input.
template <class E = Error, class... Args>
void require(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) fail<E>(format, std::forward<Args>(args)...);
}

[[noreturn]] void internal_error(std::string_view what, const char* file = __builtin_FILE(),
                                 int line = __builtin_LINE());

/// Checks our own reasoning, in every build.
inline void invariant(bool condition, std::string_view what = "an invariant is broken",
                      const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  if (!condition) internal_error(what, file, line);
}

}  // namespace fusee
