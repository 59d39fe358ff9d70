#pragma once

#include <memory>
#include <span>
#include <vector>

#include "plan/plan.h"
#include "runtime/pages.h"

namespace fusee {

/// The outputs of a program's prepare plan: folded and packed weights.
class Prepared {
 public:
  explicit Prepared(const std::vector<Port>& ports);

  /// The same bytes as `fresh`. Those that one of `others` has too, as another program of the same model will, are not
  /// kept twice. It keeps none of their memory alive of which it reads less than half.
  static std::shared_ptr<const Prepared> sharing(std::shared_ptr<const Prepared> fresh,
                                                 std::span<const std::shared_ptr<const Prepared>> others);

  const std::vector<void*>& buffers() const { return buffers_; }
  /// Without what it shares.
  const Pages& pages() const { return *pages_; }

 private:
  void allocate_missing();

  std::vector<int64_t> sizes_;  ///< In bytes.
  std::vector<void*> buffers_;
  std::vector<std::shared_ptr<const Pages>> owners_;  ///< Of each buffer.
  std::shared_ptr<const Pages> pages_;
};

/// The inputs of a program's run plan.
std::vector<const void*> run_inputs(std::span<const void* const> inputs, const Prepared* prepared);

}  // namespace fusee
