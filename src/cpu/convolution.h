// The kinds of convolution on which the passes and the kernel families must agree.
#pragma once

#include "graph/op.h"

namespace fusee::cpu {

/// Whether each channel has a filter of its own, over one or two axes, that is narrow enough to unroll.
inline bool is_depthwise(const op::Conv& conv, const Type& input, const Type& result) {
  constexpr int64_t kWidestWindow = 32;
  return !conv.packed_columns && is_float(input.dtype) && conv.groups > 1 && input.shape.back() == conv.groups &&
         result.shape.back() == conv.groups && !conv.window.empty() && conv.window.size() <= 2 &&
         conv.window.back().size <= kWidestWindow;
}

/// Whether one pixel's channels make too short a loop, so that a row of the window should be read as one run.
inline bool has_few_channels(const op::Conv& conv, const Type& input) {
  constexpr int64_t kFewChannels = 8;
  return conv.groups == 1 && provably_le(input.shape.back(), kFewChannels) && !conv.window.empty() &&
         conv.window.back().size > 1 && conv.window.back().dilation == 1;
}

}  // namespace fusee::cpu
