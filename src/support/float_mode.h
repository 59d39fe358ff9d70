// Scoped control of a thread's floating-point environment.
#pragma once

#include <cfenv>

namespace fusee {

/// Sets this thread's floating-point mode (rounding, and flushing of denormals) until the end of the scope.
///
/// Values computed ahead of a call may be cached and reused by callers in any mode, so each entry point of the compiler
/// sets IEEE 754's default mode. A new thread inherits the mode of the thread that starts it, so start the host's
/// threads before entering the scope.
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
