// Emits the code of the kernels that chain.h describes.
#include <algorithm>

#include "cpu/families/chain.h"

namespace fusee::cpu {
namespace {

/// Brings the input's rows under the window of output row `row` into the ring.
InputRows fill_ring(Scope& scope, const ChainKernel& chain, const MatMulKernel& product, Val row) {
  Emitter& e = scope.emitter();
  const DepthwiseKernel& k = chain.depthwise;
  const ChainKernel::Scratch layout = chain.scratch();
  const int64_t span = k.vertical.window.span();
  const InputRows ring{scope.scratch(layout.ring, k.dtype), scope(layout.ring_stride), span};

  const Val height = scope(k.vertical.input);
  const Val width = scope(k.horizontal.input);
  const Val image = row / scope(k.vertical.output);
  const Val row_in_image = row % scope(k.vertical.output);
  const Val top = row_in_image * k.vertical.window.stride - scope(k.vertical.window.before);
  const Val kept =
      select(e.follows_previous(row) & (row_in_image > 0), std::max<int64_t>(span - k.vertical.window.stride, 0), 0);
  e.loop(max(top + kept, 0), min(top + span, height), 1, [&](Val y) {
    const Val first_pixel = (image * height + y) * width;
    product.emit_rows(scope.passing_through(ring.start + (ring.offset(y) - first_pixel * k.channels)), first_pixel,
                      k.horizontal.input);
  });
  return ring;
}

}  // namespace

void ChainKernel::emit(Scope& scope, Val task) const {
  const DepthwiseKernel& k = depthwise;
  const InputRows input = before ? fill_ring(scope, *this, *before, task) : InputRows::in_memory(scope, k, task);
  const Val first_pixel = task * scope(k.horizontal.output);
  if (after) {
    scope = scope.passing_through(scope.scratch(scratch().row, after->dtype) + -first_pixel * k.channels);
  }
  scope.emitter().loop(0, k.channels, k.config.channel_block, [&](Val first_channel) {
    Scope block = scope;
    emit_row(block, k, task, first_channel, input);
  });
  if (after) after->emit_rows(scope, first_pixel, k.horizontal.output);
}

}  // namespace fusee::cpu
