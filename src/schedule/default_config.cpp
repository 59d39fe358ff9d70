#include <algorithm>
#include <limits>

#include "schedule/cost_model.h"
#include "schedule/row_streams.h"
#include "shape/integer.h"

namespace fusee {
namespace {

// What every CPU that we target has for each core; of the second level, less room for the rest.
constexpr int64_t kFirstCacheBytes = int64_t{32} * 1024;
constexpr int64_t kSecondCacheBytes = int64_t{320} * 1024;

// A matmul task's cycles: to start, and for each element that it brings into the cache or packs.
constexpr double kTaskCycles = 300;
constexpr double kLeftCycles = 0.15;
constexpr double kRightCycles = 0.2;
constexpr double kPackCycles = 0.5;
/// Threads never run quite in step, so one waits for another for about so many tasks.
constexpr double kSkew = 1.25;
constexpr double kNever = std::numeric_limits<double>::infinity();

/// The size of the parts when `count` is cut as evenly as whole `unit`s allow into parts of at most `limit`.
int64_t even_part(int64_t count, int64_t limit, int64_t unit = 1) {
  const int64_t units = ceil_quotient(count, unit);
  return ceil_quotient(units, ceil_quotient(units, std::max<int64_t>(limit / unit, 1))) * unit;
}

/// What a tile's loads add to the time of its products.
double slowdown(const Tile& tile, const Target& target) {
  const int vectors = tile.panels * 64 / target.vector_bytes;
  return 1 + 0.25 * (tile.rows + vectors) / (tile.rows * vectors);
}

double cycles_per_product(const Tile& tile, DType dtype, const Target& target) {
  return slowdown(tile, target) * size_of(dtype) / (2 * target.vector_bytes);
}

/// Whether tiles that all have this height would pad too many rows. A number that varies will, in some calls.
bool wastes_rows(int height, const Dim& rows) {
  constexpr int64_t kTolerablePadding = 64;  // One row in so many.
  if (!rows.is_constant()) return height > 1 && mod(rows, height) != 0;
  const int64_t count = std::max<int64_t>(rows.constant(), 1);
  return (round_up_to(count, height) - count) * kTolerablePadding > count;
}

}  // namespace

int64_t CostModel::planned(const Dim& rows) const {
  constexpr int64_t kLeastSymbolicRows = 48;
  return std::max(hinted(rows), rows.is_constant() ? 1 : kLeastSymbolicRows);
}

void CostModel::configure(Kernel& kernel) const {
  std::visit([this](auto& body) { this->configure(body); }, kernel.body);
  if (const RowStreams streams = row_streams(kernel); !streams.starts.empty()) {
    auto& loops = std::get<LoopKernel>(kernel.body);
    int64_t element_bytes = 0;
    for (const Access& start : streams.starts) element_bytes += size_of(kernel.buffers[start.buffer].dtype);
    const int64_t in_cache = 2 * kSecondCacheBytes * threads_ / element_bytes;
    loops.config.prefetch = hinted(loops.rows * loops.stages[streams.stage].columns) > in_cache;
  }
}

void CostModel::configure(LoopKernel& kernel) const {
  const Stage& first = kernel.stages[0];
  const auto has = [&](const std::function<bool(const Expr&)>& test) {
    return std::ranges::any_of(kernel.stages,
                               [&](const Stage& s) { return std::ranges::any_of(s.store.value.exprs, test); });
  };
  const bool gathers = has([](const Expr& expr) {
    const std::optional<Dim> stride = stride_along(expr.position, kColumn);
    return !stride || (*stride != 0 && *stride != 1);
  });
  // A fold is a chain of dependent instructions, so it needs several side by side.
  const bool folds = has([](const Expr& expr) { return expr.kind == Expr::Kind::kFold; });
  kernel.config.vectors = folds ? 4 : 2;
  if (gathers || !first.columns.is_constant()) kernel.config.vectors /= 2;

  if (!kernel.has_free_columns()) return;
  constexpr double kBlockCycles = 4000;
  constexpr int64_t kLeastBlock = 64;
  const double per_column = cycles_per_row(first) / static_cast<double>(hinted(first.columns));
  const int64_t block = round_up_to(static_cast<int64_t>(kBlockCycles / per_column) + 1, kLeastBlock);
  if (!provably_le(first.columns, 2 * block)) kernel.config.column_block = block;
}

std::vector<Tile> CostModel::usual_tiles(DType dtype, const Dim& rows, const Dim& columns) const {
  // More rows run out of registers for their pointers, which only some CPUs hide.
  constexpr int kMostRows = 8;
  return rank_tiles(dtype, rows, columns, kMostRows);
}

std::vector<Tile> CostModel::rank_tiles(DType dtype, const Dim& rows, const Dim& columns, int64_t most_rows) const {
  constexpr int kMostPanels = 6;
  constexpr size_t kKept = 4;
  // One register holds the left side, and one a product that is not fused. LLVM needs more room for integers.
  const int spare_for_floats = target_.has_fma ? 1 : 2;
  const int lines = (target_.vector_registers - (is_float(dtype) ? spare_for_floats : 4)) / (64 / target_.vector_bytes);
  const int64_t panels = ceil_quotient(hinted(columns), op::panel_width(dtype));
  std::vector<Tile> tiles;
  for (int width = 1; width <= std::min<int64_t>({panels, kMostPanels, lines / 2}); ++width) {
    const int64_t tallest = std::min<int64_t>(lines / width - 1, most_rows);
    for (const int64_t limit : {tallest, tallest * 2 / 3}) {
      const int height = static_cast<int>(rows.is_constant() ? even_part(hinted(rows), limit) : limit);
      if (height == 0 || (!tiles.empty() && tiles.back().rows == height && tiles.back().panels == width)) continue;
      // Several panels outgrow the first cache, and so short a tile would wait for the second.
      if (width > 1 && height <= 2 && !provably_le(rows, height)) continue;
      tiles.push_back({height, width, 4, wastes_rows(height, rows)});
    }
  }
  std::ranges::stable_sort(tiles, {}, [&](const Tile& tile) {
    return slowdown(tile, target_) * static_cast<double>(round_up_to(panels, tile.panels));
  });
  tiles.resize(std::min(tiles.size(), kKept));
  return tiles;
}

// A tile also decides how evenly the work can be cut.
template <class Product>
void CostModel::choose_tile(Product& kernel, const Dim& rows) const {
  typename Product::Config best;
  double least = kNever;
  for (const Tile& tile : usual_tiles(kernel.dtype, rows, kernel.columns)) {
    kernel.config.tile = tile;
    if (const double cycles = choose_blocks(kernel); cycles < least) {
      least = cycles;
      best = kernel.config;
    }
  }
  kernel.config = best;
}

template <class Product>
double CostModel::cheapest_blocks(Product& kernel, const Dim& batches, const Dim& rows,
                                  const std::function<double(int64_t, int64_t)>& task_cycles) const {
  auto& config = kernel.config;
  const int64_t all_batches = hinted(batches);
  const int64_t all_rows = hinted(rows);
  const int64_t planned_rows = planned(rows);
  const int64_t columns = hinted(kernel.columns);
  const auto cycles = [&](int64_t row_block, int64_t column_block) {
    const int64_t tasks = all_batches * ceil_quotient(all_rows, row_block) * ceil_quotient(columns, column_block);
    const double rounds = static_cast<double>(ceil_quotient(tasks, threads_)) + (threads_ > 1 ? kSkew : 0);
    return rounds * (kTaskCycles + task_cycles(row_block, column_block));
  };
  config.row_block = config.tile.rows;
  config.column_block = kernel.tile_columns();
  double least = kNever;
  for (int64_t row_limit = 1536; row_limit >= config.tile.rows; row_limit = row_limit * 3 / 4) {
    const int64_t row_block = even_part(planned_rows, row_limit, config.tile.rows);
    for (int64_t tiles = 64; tiles >= 1; tiles = tiles * 3 / 4) {
      const int64_t column_block = even_part(columns, tiles * kernel.tile_columns(), kernel.tile_columns());
      if (const double time = cycles(row_block, column_block); time < least) {
        least = time;
        config.row_block = row_block;
        config.column_block = column_block;
      }
    }
  }
  return cycles(config.row_block, config.column_block);
}

void CostModel::configure(MatMulKernel& kernel) const {
  MatMulKernel::Config& config = kernel.config;
  const int64_t element = size_of(kernel.dtype);
  const int64_t rows = hinted(kernel.rows);
  const int64_t columns = hinted(kernel.columns);
  const int64_t depth = hinted(kernel.depth) * kernel.taps;
  config.rows_first = columns > rows && !kernel.widens(target_);
  // So few rows wait for memory, which the CPU's own prefetcher reads fastest, from whole panels.
  const bool streams = kernel.packed && kernel.has_few_rows();
  config.prefetch = !streams && columns * depth * element > kFirstCacheBytes;

  // A panel stays in the first-level cache.
  const int64_t deepest = kFirstCacheBytes * 3 / 4 / 64 / (kernel.widens(target_) ? 2 : 1);
  if (!streams && kernel.taps == 1 && !provably_le(kernel.depth, deepest)) {
    config.depth_block = kernel.depth.is_constant() ? even_part(depth, deepest, 16) : deepest;
  }
  if (streams && columns * depth * element > kSecondCacheBytes) {
    // Tiles of one panel read the weights as a single stream. Some CPUs prefer several, which tuning tries first.
    config.tile = usual_tiles(kernel.dtype, kernel.rows, op::panel_width(kernel.dtype))[0];
    choose_blocks(kernel);
  } else {
    choose_tile(kernel, kernel.rows);
  }
}

double CostModel::choose_blocks(MatMulKernel& kernel, double cache_scale) const {
  const MatMulKernel::Config& config = kernel.config;
  const int64_t element = size_of(kernel.dtype);
  const int64_t rows = hinted(kernel.rows);
  const int64_t widening = kernel.widens(target_) ? 2 : 1;
  const int64_t depth = hinted(kernel.depth) * kernel.taps;
  const auto cache_bytes = static_cast<int64_t>(cache_scale * kSecondCacheBytes);
  // A window's taps overlap, so a pixel adds far less to the cache than it reads.
  const int64_t cached_depth = config.depth_block > 0 ? config.depth_block : std::min(depth, 2 * hinted(kernel.depth));
  const double left_cycles = kLeftCycles + (kernel.packs_left() ? kPackCycles : 0);
  const double right_cycles = kRightCycles + (kernel.packed ? 0 : kPackCycles) + (widening > 1 ? kPackCycles / 2 : 0);
  const double product_cycles = cycles_per_product(config.tile, kernel.dtype, target_) * static_cast<double>(widening);
  return cheapest_blocks(kernel, kernel.batches, kernel.rows, [&](int64_t row_block, int64_t column_block) {
    const bool least = row_block == config.tile.rows && column_block == kernel.tile_columns();
    if (!least && row_block * (cached_depth * widening + column_block) * element > cache_bytes) return kNever;
    const auto m = static_cast<double>(std::min(row_block, rows));
    const auto n = static_cast<double>(column_block);
    const double traffic = m * left_cycles + n * right_cycles;
    return static_cast<double>(depth) * (product_cycles * m * n + traffic);
  });
}

void CostModel::configure(WinogradKernel& kernel) const { choose_tile(kernel, kernel.rows()); }

double CostModel::choose_blocks(WinogradKernel& kernel, double cache_scale) const {
  constexpr double kTransformCycles = 4;  // For each vector, on its way into the planes or out of them.
  constexpr int kWidestStore = 32;        // Bytes in a cycle. A wider vector takes as long as two.
  constexpr double kSpillCycles = 0.3;    // For each element of the planes that does not stay in the cache.
  const int64_t rows = hinted(kernel.rows());
  const auto depth = static_cast<double>(hinted(kernel.depth));
  const auto planes = static_cast<double>(kernel.planes());
  const double element = size_of(kernel.dtype);
  const double cached = cache_scale * kSecondCacheBytes / element;
  const double product_cycles = cycles_per_product(kernel.config.tile, kernel.dtype, target_);
  return cheapest_blocks(kernel, 1, kernel.rows(), [&](int64_t row_block, int64_t column_block) {
    const auto m = static_cast<double>(std::min(row_block, rows));
    const auto n = static_cast<double>(column_block);
    const double elements = planes * m * (depth + n);
    if (row_block > kernel.config.tile.rows && planes * static_cast<double>(row_block) * n > 4 * cached) return kNever;
    return planes * depth * n * (product_cycles * m + kRightCycles) +
           elements * element / std::min(target_.vector_bytes, kWidestStore) * kTransformCycles +
           std::max(elements - cached, 0.0) * kSpillCycles;
  });
}

void CostModel::configure(DepthwiseKernel& kernel) const {
  constexpr int64_t kMostChannels = 256;
  // Registers hold the sums, one row of the filter and a pixel.
  const int64_t most = std::clamp<int64_t>(target_.vector_registers - kernel.horizontal.window.size - 2, 4, 8);
  const Dim& width = kernel.horizontal.output;
  kernel.config.pixels = static_cast<int>(width.is_constant() ? even_part(hinted(width), most) : most);
  kernel.config.channel_block = even_part(kernel.channels, kMostChannels, op::panel_width(kernel.dtype));
}

void CostModel::configure(ChainKernel& kernel) const {
  for (const ChainKernel::Part part : {&ChainKernel::before, &ChainKernel::after}) {
    if (!(kernel.*part)) continue;
    MatMulKernel row = kernel.one_row_of(part);
    row.config = {};
    for_one_thread().configure(row);
    row.config.prefetch = false;  // The weights stay in the cache from row to row.
    (kernel.*part)->config = row.config;
  }
  configure(kernel.depthwise);
}

void CostModel::configure(AttentionKernel& kernel) const {
  AttentionKernel::Config& config = kernel.config;
  const bool few_tasks = hinted(kernel.batches) < 2 * int64_t{threads_};
  if (kernel.attributes.causal) {
    config.query_block = AttentionKernel::kCausalBlock / (few_tasks ? 2 : 1);
  } else {
    config.query_block = even_part(planned(kernel.queries), few_tasks ? 48 : 132, 6);
  }
  config.tile = usual_tiles(kernel.dtype, min(kernel.queries, config.query_block), kernel.value_width)[0];
}

}  // namespace fusee
