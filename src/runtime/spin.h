// Busy-waiting, for barriers and other short waits between threads.
#pragma once

#include <thread>

namespace fusee {

/// Tells the core that this is a wait loop.
inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Waits for another running thread. It yields after a short spin, in case that thread needs this core.
template <class Condition>
void spin_until(Condition done) {
  constexpr int kSpins = 1000;
  for (int spins = 0; !done();) {
    if (spins < kSpins) {
      ++spins;
      relax();
    } else {
      std::this_thread::yield();
    }
  }
}

}  // namespace fusee
