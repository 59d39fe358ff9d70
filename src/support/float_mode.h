#pragma once

#include <cfenv>

namespace fusee {

/// Sets this thread's floating-point mode, its rounding and whether it flushes denormals, for as long as it lives.
///
/// Whatever is computed ahead of a call may be cached, and serve callers in any mode. So each entry to the compiler
/// sets IEEE 754's default. A thread inherits the mode of the one that starts it, so start the host's threads first.
class FloatModeScope {
 public:
  explicit FloatModeScope(const std::fenv_t* mode = FE_DFL_ENV) {
    std::fegetenv(&saved_);
    std::fesetenv(mode);
  }
  ~FloatModeScope() { std::fesetenv(&saved_); }
  FloatModeScope(const FloatModeScope&) = delete;
  FloatModeScope& operator=(const FloatModeScope&) = delete;

 private:
  std::fenv_t saved_{};
};

}  // namespace fusee
