// Maps kernel images into executable memory, and provides the table of libm functions that they call.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "plan/abi.h"
#include "plan/plan.h"
#include "runtime/pages.h"

namespace fusee {

/// Code on trial is left out of the perf map, which would keep it for good.
enum class Tenure : uint8_t { kLasting, kTrial };

/// Kernel images in executable memory, which is never writable at the same time.
class MappedCode {
 public:
  explicit MappedCode(std::span<const KernelImage> images, Tenure tenure = Tenure::kLasting);

  KernelFunction operator[](size_t kernel) const { return entries_[kernel]; }
  std::span<const KernelFunction> entries() const { return entries_; }

 private:
  std::shared_ptr<Pages> pages_;
  std::vector<KernelFunction> entries_;
};

/// For KernelFrame::math.
const void* const* math_table();

}  // namespace fusee
