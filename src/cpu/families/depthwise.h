// The family of convolutions that have one filter for each channel.
#pragma once

#include <optional>

#include "cpu/families/operands.h"

namespace fusee::cpu {

/// The operands are dense, with channels last. A task is one row of the output, for a block of channels. An epilogue's
/// row is a pixel.
struct DepthwiseKernel {
  struct Config {
    int pixels = 1;             ///< Adjacent output pixels whose sums stay in registers.
    int64_t channel_block = 1;  ///< Channels in a task, in whole vectors.

    FUSEE_FIELDS(pixels, channel_block)
  };

  DType dtype = DType::kF32;
  Dim images;
  ConvAxis vertical;
  ConvAxis horizontal;
  int64_t channels = 1;
  bool skips_padding = false;
  Access input;
  Access weights;
  ElementStore epilogue;
  Config config;

  FUSEE_FIELDS(dtype, images, vertical, horizontal, channels, skips_padding, input, weights, epilogue, config)

  // As in cpu/family.h.
  static std::string_view name() { return "depthwise"; }
  Dim tasks() const { return images * vertical.output * channel_blocks(); }
  Dim scratch_bytes() const { return config.pixels * config.channel_block * size_of(dtype); }
  void emit(Scope& scope, Val task) const;
  Dim work(const CostModel& costs) const;
  void count(TrafficCounter& counter) const;
  void visit_config(const ConfigVisitor& visitor);
  bool has_valid_config() const;
  void set_default_config(const CostModel& costs);
  void add_shortlist(Variants<DepthwiseKernel>& variants) const;
  void add_neighbours(Variants<DepthwiseKernel>& variants) const;

  Dim channel_blocks() const { return ceil_div(channels, config.channel_block); }
  Dim outputs() const { return images * vertical.output * horizontal.output * channels; }
};

/// Where the rows of one image of a depthwise convolution's input are.
struct InputRows {
  Ptr start;
  Val stride;
  int64_t ring = 0;  ///< If not 0, the size of a ring buffer, in which row y is at y modulo the size.

  /// The rows of the input image that output row `row` belongs to. `row` counts through all the images.
  static InputRows in_memory(Scope& scope, const DepthwiseKernel& kernel, Val row);
  Val offset(Val y) const { return (ring == 0 ? y : y % ring) * stride; }
};

/// Emits one block of channels of output row `row`, which counts through all the images.
void emit_row(Scope& scope, const DepthwiseKernel& kernel, Val row, Val first_channel, const InputRows& input);

std::optional<Kernel> depthwise_kernel(const KernelRequest& request);

}  // namespace fusee::cpu
