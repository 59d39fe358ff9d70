#include "cuda/families/matmul.h"

#include <algorithm>

#include "cuda/families/operand_tile.h"

namespace fusee::cuda {
namespace {

constexpr int kLeastTile = 16;
constexpr int kMostTile = 128;
constexpr int kMostTileDepth = 256;
constexpr int kMostStages = 6;
/// What a block gets without asking.
constexpr int64_t kMostSharedBytes = 49152;
/// The sums of a tile pass through shared memory on their way to the epilogue.
constexpr int kMostTileBytes = 32768;

}  // namespace

MatMulKernel::MatMulKernel(const KernelRequest& request)
    : dtype(request.node().type.dtype),
      staged(is_half(request.operand_type(0).dtype) ? request.operand_type(0).dtype : dtype),
      pairs(request.node().as<op::MatMul>()->pairs) {
  const Shape& a = request.operand_type(0).shape;
  batches = numel(std::span(a).first(a.size() - 2));
  rows = a[a.size() - 2];
  columns = request.node().type.shape.back();
  depth = a.back();
  const Dim batch = Dim::index(kBatch, batches);
  const Dim row = batch * rows + Dim::index(kRow, rows);
  const Dim step = Dim::index(kDepth, depth);
  left = request.compute_operand(0, row * depth + step);
  right = request.compute_operand(1, (batch * depth + step) * columns + Dim::index(kRow, columns));
  epilogue = request.store_result(row * columns + Dim::index(kColumn, columns));
}

void MatMulKernel::count(TrafficCounter& counter) const {
  counter.flops += 2 * counter.size(batches * rows) * counter.size(columns) * counter.size(depth);
  counter.count(left, counter.size(batches * rows * depth));
  counter.count(right, counter.size(batches * columns * depth));
  counter.count(epilogue, counter.size(batches * rows * columns));
}

void MatMulKernel::visit_config(const ConfigVisitor& visitor) {
  visitor("tile=", tile_rows);
  visitor("x", tile_columns);
  visitor(" depth=", tile_depth);
}

int MatMulKernel::stages() const {
  const OperandLayout a(*this, left, rows, tile_rows);
  const OperandLayout b(*this, right, columns, tile_columns);
  int most = a.is_copied || b.is_copied ? kMostStages : 2;
  if (depth.is_constant()) most = std::clamp<int64_t>(ceil_div(depth, tile_depth).constant() + 1, 2, most);
  for (int count = most; count >= 2; --count) {
    if (a.tile_bytes() * a.slots(count) + b.tile_bytes() * b.slots(count) <= kMostSharedBytes) return count;
  }
  return 0;
}

bool MatMulKernel::has_valid_config() const {
  const auto is_side = [&](int side) {
    // Each thread loads whole vectors of a tile.
    return side >= kLeastTile && is_power_of_two(side, kMostTile) &&
           side * tile_depth * size_of(staged) >= kThreads * kVectorBytes;
  };
  return is_power_of_two(tile_depth, kMostTileDepth) && tile_depth >= step_depth() && is_side(tile_rows) &&
         is_side(tile_columns) && tile_rows * tile_columns >= 2 * kLeastTile * kLeastTile &&
         tile_rows * tile_columns * size_of(dtype) <= kMostTileBytes && stages() > 0;
}

void MatMulKernel::set_default_config(const fusee::Backend& backend) {
  // The largest tiles that still give most multiprocessors a block.
  constexpr int64_t kLeastBlocks = 90;
  const int most = size_of(dtype) == 8 ? 32 : 64;
  tile_rows = power_of_two_for(backend.hinted(rows), kLeastTile, most);
  tile_columns = power_of_two_for(backend.hinted(columns), 2 * kLeastTile,
                                  is_half(staged) && tile_rows == most ? kMostTile : most);
  while (backend.hinted(blocks()) < kLeastBlocks && tile_rows * tile_columns > 2 * kLeastTile * kLeastTile)
    (tile_columns > tile_rows ? tile_columns : tile_rows) /= 2;

  // The deepest tiles that leave room for a few stages. Operands that are not copied have only two.
  const int64_t most_stage_bytes = is_half(staged) ? 12288 : 16384;
  tile_depth = power_of_two_for(backend.hinted(depth), 2 * step_depth(), 64);
  while (tile_depth > step_depth() && (tile_rows + tile_columns) * tile_depth * size_of(staged) > most_stage_bytes)
    tile_depth /= 2;
}

}  // namespace fusee::cuda
