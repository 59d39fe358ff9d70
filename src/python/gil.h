// Scopes that release and take the GIL, and are safe in a daemon thread while the interpreter exits.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include "support/fork.h"

namespace fusee::python {

/// Before 3.14, Python ends a daemon thread that asks for the GIL at exit by unwinding its stack, which aborts the
/// process at the first destructor. This makes such a thread hang until the process ends, as later versions do.
template <class Take>
void take_gil_or_hang(Take take) noexcept {
  try {
    take();
  } catch (...) {
    while (true) pause();
  }
}

class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  ~WithoutGil() {
    take_gil_or_hang([&] { PyEval_RestoreThread(state_); });
  }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* state_;
};

class WithGil {
 public:
  WithGil() {
    take_gil_or_hang([&] { state_ = PyGILState_Ensure(); });
  }
  ~WithGil() { PyGILState_Release(state_); }
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;

 private:
  ForkWindow window_;  ///< Lifts this thread's ForkDelay, since a thread that waits to fork holds the GIL.
  PyGILState_STATE state_{};
};

}  // namespace fusee::python
