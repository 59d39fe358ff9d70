#pragma once

#include <vector>

#include "schedule/kernel.h"

namespace fusee {

/// A kernel of several stages touches memory in some and computes in others, so the hardware's prefetch stalls.
/// Its dearest map stage can fetch the next row instead.
struct RowStreams {
  size_t stage = 0;
  /// Where each row that is read or written in memory starts. Each is as long as that stage's.
  std::vector<Access> starts;
};

/// There are none in any other kind of kernel.
RowStreams row_streams(const Kernel& kernel);

}  // namespace fusee
