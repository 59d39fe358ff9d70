#include "schedule/kernel.h"
#include "support/error.h"

namespace fusee {
namespace {

std::string text(const Dim& dim) { return to_string(dim); }
std::string name(int buffer) { return buffer == kHandedOn ? "rows" : fmt::format("b{}", buffer); }
std::string text(const Access& access) { return fmt::format("{}[{}]", name(access.buffer), text(access.position)); }
std::string text(const Store& store) { return fmt::format("  {} =\n{}", text(store.target), to_string(store.value)); }

std::string text(const Matrix& matrix) {
  return fmt::format("{}, strides tap {}, depth {}, column {}", text(matrix.start), text(matrix.tap_stride),
                     text(matrix.depth_stride), text(matrix.column_stride));
}

std::string text(const Tile& tile) {
  return fmt::format("tile {}x{}{}, unroll {}", tile.rows, tile.panels, tile.ragged ? " ragged" : "", tile.unroll);
}

std::string_view padding_note(bool skips_padding) { return skips_padding ? ", skipping the padding" : ""; }

std::string text(const LoopKernel& k) {
  std::string result = fmt::format("  rows {}\n  config: vectors {}, column block {}{}\n", text(k.rows),
                                   k.config.vectors, k.config.column_block, k.config.prefetch ? ", prefetch" : "");
  for (const Stage& stage : k.stages) {
    result += fmt::format("  columns {}", text(stage.columns));
    if (stage.kind == Stage::Kind::kReduce) result += fmt::format(", {} of them", to_string(stage.reduction));
    if (stage.kind == Stage::Kind::kScan) {
      result += fmt::format(", running {} over depth {}", to_string(stage.reduction), text(stage.depth));
    }
    result += "\n" + text(stage.store);
  }
  return result;
}

std::string text(const MatMulKernel& k) {
  const MatMulKernel::Config& c = k.config;
  std::string result = fmt::format("  batches {}, rows {}, columns {}, taps {}, depth {}\n", text(k.batches),
                                   text(k.rows), text(k.columns), k.taps, text(k.depth * k.step_elements));
  result += fmt::format("  config: {}, blocks {}x{}x{}, {} first{}\n", text(c.tile), c.row_block, c.column_block,
                        c.depth_block, c.rows_first ? "rows" : "columns", c.prefetch ? ", prefetch" : "");
  result += fmt::format("  left {}, stride {}", text(k.left), text(k.left_stride));
  for (const auto& bound : k.left_bounds)
    result += fmt::format(", if 0 <= {} < {}", text(bound.position), text(bound.extent));
  result += padding_note(k.skips_padding);
  return result + fmt::format("\n  right {}\n", k.packed ? text(k.right.start) + ", packed" : text(k.right)) +
         text(k.epilogue);
}

std::string text(const ConvAxis& axis) {
  return fmt::format("  {} to {}: window {}, stride {}, dilation {}, padding {}\n", text(axis.input), text(axis.output),
                     axis.window.size, axis.window.stride, axis.window.dilation, text(axis.window.before));
}

std::string text(const WinogradKernel& k) {
  return fmt::format("  images {}, channels {} to {}, patches of {}, input b{}, weights b{}{}{}\n", text(k.images),
                     text(k.depth), text(k.columns), k.side, k.input, k.weights,
                     k.taps ? ", taps " + name(*k.taps) : "", padding_note(k.skips_padding)) +
         text(k.vertical) + text(k.horizontal) +
         fmt::format("  config: {}, blocks {}x{}\n", text(k.config.tile), k.config.row_block, k.config.column_block) +
         text(k.epilogue);
}

std::string text(const DepthwiseKernel& k) {
  return fmt::format("  images {}, channels {}, input {}, weights b{}{}\n", text(k.images), k.channels, name(k.input),
                     k.weights, padding_note(k.skips_padding)) +
         text(k.vertical) + text(k.horizontal) +
         fmt::format("  config: pixels {}, channel block {}\n", k.config.pixels, k.config.channel_block) +
         text(k.epilogue);
}

std::string text(const ChainKernel& k) {
  return (k.before ? " before:\n" + text(*k.before) : "") + " depthwise:\n" + text(k.depthwise) +
         (k.after ? " after:\n" + text(*k.after) : "");
}

std::string text(const AttentionKernel& k) {
  return fmt::format("  batches {}, queries {}, keys {}, depth {}, value width {}, scale {}{}{}{}\n", text(k.batches),
                     text(k.queries), text(k.keys), text(k.depth), text(k.value_width), k.attributes.scale,
                     k.attributes.causal ? ", causal" : "", k.attributes.plain_softmax ? ", plain softmax" : "",
                     k.attributes.nan_guard ? ", NaN guard" : "") +
         fmt::format("  config: {}, query block {}\n", text(k.config.tile), k.config.query_block) +
         fmt::format("  query {}, stride {}\n  key {}\n  value {}\n", text(k.query), text(k.query_stride), text(k.key),
                     text(k.value)) +
         (k.mask ? "  mask =\n" + to_string(*k.mask) : "") + text(k.result);
}

std::string text(const ScatterKernel& k) {
  return fmt::format("  outer {}, length {}, count {}, inner {}\n  b{} = b{}, {} b{} at the {} b{}\n", text(k.outer),
                     text(k.length), text(k.count), text(k.inner), k.target, k.base,
                     k.attributes.combine ? to_string(k.attributes.kind) : "with", k.updates,
                     k.index_has_columns ? "elements" : "rows", k.index);
}

std::string text(const SortKernel& k) {
  return fmt::format("  rows {}, length {}\n  b{} = the {} order of b{}\n", text(k.rows), text(k.length), k.target,
                     k.attributes.descending ? "descending" : "ascending", k.source);
}

}  // namespace

std::string to_string(const Kernel& kernel) {
  std::string result = std::string(kernel.family()) + "(";
  for (size_t slot = 0; slot < kernel.buffers.size(); ++slot) {
    const Kernel::Buffer& buffer = kernel.buffers[slot];
    result += fmt::format("{}b{}: {}", slot == 0 ? "" : ", ", slot, to_string(buffer.dtype));
    if (buffer.scratch_offset) result += fmt::format(" in scratch at {}", text(*buffer.scratch_offset));
  }
  return result + ")\n" + std::visit([](const auto& body) { return text(body); }, kernel.body);
}

}  // namespace fusee
