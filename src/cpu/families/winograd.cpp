#include "cpu/families/winograd.h"

#include <algorithm>

#include "cpu/winograd_transform.h"
#include "shape/integer.h"

namespace fusee::cpu {
namespace {

WinogradKernel describe(const KernelRequest& request, const op::Conv& conv) {
  const Shape& x = request.operand_type(0).shape;
  const Shape& y = request.node().type.shape;
  WinogradKernel k{.dtype = request.node().type.dtype,
                   .side = conv.winograd,
                   .images = x[0],
                   .vertical = {conv.window[0], x[1], y[1]},
                   .horizontal = {conv.window[1], x[2], y[2]},
                   .depth = x[3],
                   .columns = y[3],
                   .skips_padding = conv.skips_padding,
                   .input = request.dense_operand(0),
                   .weights = request.dense_operand(1),
                   .taps = request.dense_operand(2)};
  k.epilogue = request.store_result(Dim::index(kRow, y[0] * y[1] * y[2]) * k.columns + Dim::index(kColumn, k.columns));
  return k;
}

ProductShape shape_of(const WinogradKernel& k) { return {k.dtype, 1, k.rows(), k.columns}; }

/// Sets the blocks for the kernel's tile, assuming `cache_scale` times the usual cache size. Returns the kernel's
/// estimated cycles.
double choose_blocks(WinogradKernel& k, const CostModel& costs, double cache_scale = 1) {
  constexpr double kTransformCycles = 8;  // For each vector, on its way into the planes or out of them.
  constexpr int kWidestStore = 32;        // Bytes in a cycle. A wider vector takes as long as two.
  constexpr double kSpillCycles = 0.3;    // For each element of the planes that does not stay in the cache.
  const int64_t rows = costs.hinted(k.rows());
  const auto depth = static_cast<double>(costs.hinted(k.depth));
  const auto planes = static_cast<double>(k.planes());
  const double element = size_of(k.dtype);
  const double cached = cache_scale * kSecondCacheBytes / element;
  // Each block of rows reads the transformed filters again, and large ones come from memory.
  const bool has_large_filters = planes * depth * static_cast<double>(costs.hinted(k.columns)) > 4 * cached;
  const double right_cycles = has_large_filters ? 3 * kRightCycles : kRightCycles;
  const double product_cycles = cycles_per_product(k.config.tile, k.dtype, costs.target);
  return choose_cheapest_blocks(k.config, shape_of(k), costs, [&](int64_t row_block, int64_t column_block) {
    const auto m = static_cast<double>(std::min(row_block, rows));
    const auto n = static_cast<double>(column_block);
    const double elements = planes * m * (depth + n);
    if (row_block > k.config.tile.rows && planes * static_cast<double>(row_block) * n > 4 * cached)
      return kInfiniteCycles;
    return planes * depth * n * (product_cycles * m + right_cycles) +
           elements * element / std::min(costs.target.vector_bytes, kWidestStore) * kTransformCycles +
           std::max(elements - cached, 0.0) * kSpillCycles;
  });
}

}  // namespace

std::optional<Kernel> winograd_kernel(const KernelRequest& request) {
  const auto* conv = request.node().as<op::Conv>();
  if (!conv || conv->winograd == 0) return std::nullopt;
  return kernel_of(describe(request, *conv));
}

int64_t WinogradKernel::planes() const { return Winograd(side).planes(); }

WinogradKernel::Scratch WinogradKernel::scratch() const {
  ScratchLayout regions;
  const auto take = [&](const Dim& elements) {
    const Dim row_stride = padded_stride(elements, dtype);
    const Dim plane_stride = padded_stride(row_stride * round_up_to(config.row_block, config.tile.rows), dtype);
    return Planes{regions.take(plane_stride * planes() * size_of(dtype)), row_stride, plane_stride};
  };
  return {.inputs = take(depth),
          .sums = take(config.column_block),
          .zeros = regions.take(depth * size_of(dtype)),
          .end = regions.end()};
}

Dim WinogradKernel::work(const CostModel& costs) const {
  return costs.multiply_adds(planes() * rows() * columns * depth, dtype);
}

/// Counts the products that the kernel really computes, which are fewer than a direct convolution's.
void WinogradKernel::count(TrafficCounter& counter) const {
  const double transformed = counter.size(planes() * depth * columns);
  counter.flops += 2 * counter.size(rows()) * transformed;
  counter.touch(input, counter.size(rows()) * counter.size(planes() * depth));
  counter.touch(weights, transformed);
  counter.count(epilogue, counter.size(images * vertical.output * horizontal.output * columns));
}

void WinogradKernel::visit_config(const ConfigVisitor& visitor) { config.visit_config(visitor); }

bool WinogradKernel::has_valid_config() const {
  return config.is_valid(dtype) && config.row_block * config.column_block * planes() <= 4 * kLargestBlock;
}

void WinogradKernel::set_default_config(const CostModel& costs) {
  choose_tile(config, shape_of(*this), costs, [&] { return choose_blocks(*this, costs); });
}

void WinogradKernel::add_shortlist(Variants<WinogradKernel>& variants) const {
  for (const double scale : {2.5, 0.4}) choose_blocks(variants.add(), variants.costs, scale);
  for (const Tiling& tiling : with_other_tiles(config, shape_of(*this), variants.costs)) variants.add().config = tiling;
}

void WinogradKernel::add_neighbours(Variants<WinogradKernel>& variants) const {
  for (const Tiling& tiling : with_other_blocks(config, shape_of(*this), variants.costs))
    variants.add().config = tiling;
  for (const Tile& tile : with_other_loops(config.tile, rows())) variants.add().config.tile = tile;
  for (const Tiling& tiling : with_other_tiles(config, shape_of(*this), variants.costs)) variants.add().config = tiling;
}

}  // namespace fusee::cpu
