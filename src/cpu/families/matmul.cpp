#include "cpu/families/matmul.h"

#include <bit>
#include <utility>

#include "cpu/convolution.h"
#include "shape/integer.h"

namespace fusee::cpu {
namespace {

Matrix panels(const KernelRequest& request, const Dim& batches) {
  const Shape& shape = request.operand_type(1).shape;
  return {{request.dense_operand(1).buffer, Dim::index(kBatch, batches) * numel(std::span(shape).last(3))}};
}

MatMulKernel describe(const KernelRequest& request, const op::MatMul& matmul) {
  const Shape& a = request.operand_type(0).shape;
  const Encoding encoding = encoding_of(request.operand_type(0).dtype);
  const int step = step_elements(encoding);
  MatMulKernel k{.dtype = request.node().type.dtype,
                 .encoding = encoding,
                 .batches = numel(std::span(a).first(a.size() - 2)),
                 .rows = a[a.size() - 2],
                 .columns = request.node().type.shape.back(),
                 .depth = floor_div(a.back(), step),
                 .packed = matmul.packed_columns.has_value()};
  const Dim batch = Dim::index(kBatch, k.batches);
  const Dim row = batch * k.rows + Dim::index(kRow, k.rows);
  const Dim column = Dim::index(kColumn, k.columns);
  const Dim depth = Dim::index(kDepth, a.back());
  k.left = locate(request, 0, row * a.back() + depth, [&](const Dim& position) {
    const std::optional<Dim> stride = stride_along(position, kDepth);
    return stride && (step == 1 || *stride == 1);
  });
  k.left_stride = take_stride(k.left, kDepth);
  const Dim in_right = (batch * a.back() + depth) * k.columns + column;
  if (k.packed) {
    k.right = panels(request, k.batches);
  } else if (const auto found = step == 1 ? locate_by_offsets(request, 1, in_right) : std::nullopt) {
    std::tie(k.right.start, k.right_offsets) = *found;
  } else {
    k.right = locate_matrix(request, 1, in_right);
  }
  k.epilogue = request.store_result(row * k.columns + column);
  return k;
}

MatMulKernel describe(const KernelRequest& request, const op::Conv& conv) {
  const Type& x = request.operand_type(0);
  const Shape pixels(request.node().type.shape.begin(), request.node().type.shape.end() - 1);
  const Dim& outputs = request.node().type.shape.back();
  const Dim group_channels = floor_div(x.shape.back(), conv.groups);
  MatMulKernel k{.dtype = request.node().type.dtype,
                 .encoding = encoding_of(x.dtype),
                 .batches = conv.groups,
                 .rows = numel(pixels),
                 .columns = floor_div(outputs, conv.groups),
                 .depth = group_channels,
                 .packed = conv.packed_columns.has_value()};
  Shape window;
  for (const op::WindowAxis& axis : conv.window) window.emplace_back(axis.size);
  if (has_few_channels(conv, x) && conv.window.back().before == 0 && conv.window.back().after == 0) {
    k.depth *= std::exchange(window.back(), 1);
  }
  k.taps = numel(window).constant();
  const Dim elements = std::exchange(k.depth, floor_div(k.depth, k.step_elements()));

  const Dim group = Dim::index(kBatch, k.batches);
  const Dim row = Dim::index(kRow, k.rows);
  const Dim column = group * k.columns + Dim::index(kColumn, k.columns);
  const Dim tap = Dim::index(kTap, k.taps);
  const Dim depth = Dim::index(kDepth, elements);
  const std::vector<Dim> offset = unflatten(tap, window);
  std::vector<Dim> index = unflatten(row, pixels);
  for (size_t i = 0; i < window.size(); ++i) {
    const op::WindowAxis& axis = conv.window[i];
    const Dim at = index[i + 1] * axis.stride + offset[i] * axis.dilation - axis.before;
    if (axis.before != 0 || axis.after != 0) k.left_bounds.push_back({without_promises(at), x.shape[i + 1]});
    index[i + 1] = Dim::within(at, x.shape[i + 1]);
  }
  k.skips_padding = conv.skips_padding && !k.left_bounds.empty();
  if (x.dtype == DType::kU8 && !k.left_bounds.empty()) k.padding = request.dense_operand(2);
  index.push_back(group * group_channels + depth);
  // Each pixel is read many times, so a transposing copy pays.
  k.left = locate(request, 0, flatten(index, x.shape),
                  [&](const Dim& position) { return elements == 1 || stride_along(position, kDepth) == Dim(1); });
  k.left_stride = take_stride(k.left, kDepth);
  k.right =
      k.packed ? panels(request, k.batches) : locate_matrix(request, 1, (tap * elements + depth) * outputs + column);
  k.epilogue = request.store_result(row * outputs + column);
  return k;
}

}  // namespace

std::optional<Kernel> matmul_kernel(const KernelRequest& request) {
  if (const auto* matmul = request.node().as<op::MatMul>()) return kernel_of(describe(request, *matmul));
  if (const auto* conv = request.node().as<op::Conv>()) return kernel_of(describe(request, *conv));
  return std::nullopt;
}

int64_t MatMulKernel::padded_rows() const { return round_up_to(config.tiling.row_block, tile().rows); }
int64_t MatMulKernel::sums_stride() const { return padded_stride(config.tiling.column_block, dtype).constant(); }

bool MatMulKernel::may_sum_in_pieces() const {
  return is_float(dtype) && !provably_le(depth * step_elements(), kLongestSum);
}

bool MatMulKernel::packs_left() const {
  return taps == 1 && left_bounds.empty() && left_stride != 1 && !provably_le(left_stride, kLineBytes) &&
         stride_along(left.position, kRow) == Dim(1);
}

Dim MatMulKernel::left_tile_stride() const {
  // The last store of a tile is a whole vector.
  return (config.depth_block == 0 ? depth : config.depth_block) * tile().rows + std::bit_ceil<unsigned>(tile().rows);
}

bool MatMulKernel::widens(const Target& target) const {
  return is_narrow(encoding) && !has_dot_instruction(encoding, target) && !has_few_rows();
}

bool MatMulKernel::keeps_left_copy() const {
  constexpr int64_t kMostElements = int64_t{1} << 20;
  // Pieces would put the blocks of depth at uneven places.
  return !config.rows_first && column_blocks() != 1 && !may_sum_in_pieces() &&
         provably_le(depth * taps, kMostElements / padded_rows());
}

Dim MatMulKernel::left_copy_steps() const {
  return config.depth_block == 0 ? round_up(depth, tile().unroll) : config.depth_block;
}

MatMulKernel::Scratch MatMulKernel::scratch() const {
  const int element = size_of(dtype);
  const Dim panel_depth = config.depth_block == 0 ? depth * taps : config.depth_block;
  const Dim copied_blocks = keeps_left_copy() && config.depth_block > 0 ? ceil_div(depth, config.depth_block) : taps;
  const int copied_words = is_narrow(encoding) ? 2 : 0;
  ScratchLayout regions;
  return {.sums = regions.take(padded_rows() * sums_stride() * element),
          .row_pointers = regions.take(Dim(taps) * padded_rows() * size_of(DType::kI64)),
          .left_tiles = regions.take(packs_left() ? left_tile_stride() * (padded_rows() / tile().rows) * element : 0),
          .panels = regions.take(packed ? 0 : panel_depth * tile_columns() * element),
          .depth_offsets = regions.take(right_offsets ? panel_depth * size_of(DType::kI64) : 0),
          .left_copy = regions.take(copied_blocks * left_copy_steps() * (padded_rows() * copied_words * element)),
          .wide_panels = regions.take(is_narrow(encoding) ? 2 * panel_depth * tile_columns() * element : 0),
          .zeros = regions.take(left_bounds.empty() ? 0 : depth * element),
          .totals = regions.take(may_sum_in_pieces() ? padded_rows() * sums_stride() * size_of(DType::kF64) : 0),
          .end = regions.end()};
}

void MatMulKernel::count(TrafficCounter& counter) const {
  const double products = counter.size(batches) * counter.size(depth) * static_cast<double>(taps * step_elements());
  counter.flops += 2 * counter.size(rows) * counter.size(columns) * products;
  counter.touch(left, counter.size(rows) * products);
  counter.touch(right.start, counter.size(columns) * products);
  counter.count(epilogue, counter.size(batches) * counter.size(rows) * counter.size(columns));
}

}  // namespace fusee::cpu
