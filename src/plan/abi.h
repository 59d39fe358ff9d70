// The interface between generated kernels and the runtime.
#pragma once

#include <cstdint>

namespace fusee {

/// The libm functions that kernels may call. Entry 2 * f of the table is for f32, and 2 * f + 1 for f64.
enum class MathFunction : uint8_t {
  kExp,
  kLog,
  kTanh,
  kErf,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kAsinh,
  kAcosh,
  kAtanh,
  kExp2,
  kExpm1,
  kLog2,
  kLog10,
  kLog1p,
  kErfc,
  kPow,
  kAtan2,
  kHypot,
  kFmod,
  kLgamma,
};

enum class Fault : uint8_t { kNone, kBadIndex, kZeroDivisor, kBadValue };

/// Everything that a kernel can reach. Each thread has its own, and each field is 8 bytes.
struct KernelFrame {
  void* const* buffers = nullptr;
  const int64_t* sizes = nullptr;
  void* scratch = nullptr;  ///< Aligned to 64 bytes; its contents last between calls only as said below.
  const void* const* math = nullptr;
  /// A kernel that meets a Fault records it here, and continues without leaving its buffers.
  int64_t fault = 0;
  int64_t bad_index = 0;
  int64_t bad_index_extent = 0;
  /// 1 if this thread's previous call was for the same step, and ended at the task where this call begins. The kernel
  /// may then reuse what it left in scratch.
  int64_t resumes = 0;
  /// 1 if this thread's previous call was for the same step, wherever it ended. Scratch then lasts too.
  int64_t continues_step = 0;
};

/// Runs the tasks in [begin, end). Tasks are independent, and their results do not depend on the thread.
using KernelFunction = void (*)(KernelFrame* frame, int64_t begin, int64_t end);

}  // namespace fusee
