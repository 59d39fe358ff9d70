#include <algorithm>
#include <cstdlib>
#include <limits>

#include "schedule/cost_model.h"
#include "shape/integer.h"

namespace fusee {
namespace {

/// What every CPU that we target has of second-level cache for each core, less room for the rest.
constexpr int64_t kCacheBytes = 320 * 1024;

int64_t knob(const char* name, int64_t value) {
  const char* text = std::getenv(name);
  return text ? std::atoll(text) : value;
}

/// The size of the parts when `count` is cut as evenly as whole `unit`s allow into parts of at most `limit`.
int64_t even_part(int64_t count, int64_t limit, int64_t unit = 1) {
  const int64_t units = ceil_quotient(count, unit);
  return ceil_quotient(units, ceil_quotient(units, std::max<int64_t>(limit / unit, 1))) * unit;
}

}  // namespace

void CostModel::configure(Kernel& kernel) const {
  std::visit([this](auto& body) { this->configure(body); }, kernel.body);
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

  if (kernel.stages.size() > 1 || first.kind == Stage::Kind::kReduce) return;
  constexpr double kTaskCycles = 4000;
  constexpr int64_t kLeastBlock = 64;
  const double per_column = cycles_per_row(first) / static_cast<double>(hinted(first.columns));
  const int64_t block = ceil_quotient(static_cast<int64_t>(kTaskCycles / per_column) + 1, kLeastBlock) * kLeastBlock;
  if (!provably_le(first.columns, 2 * block)) kernel.config.column_block = block;
}

Tile CostModel::choose_tile(DType dtype, const Dim& rows, const Dim& columns) const {
  // More rows would run out of registers for their pointers.
  constexpr int64_t kMostRows = 6;
  constexpr int64_t kMostPanels = 4;
  const int per_panel = 64 / target_.vector_bytes;
  const int registers = target_.vector_registers - (target_.has_fma ? 1 : 2);
  const int64_t tallest = std::min<int64_t>(registers / per_panel - 1, kMostRows);
  Tile tile{.rows = static_cast<int>(rows.is_constant() ? even_part(hinted(rows), tallest) : tallest), .unroll = 4};
  const int64_t widest = std::min<int64_t>(registers / per_panel / (tile.rows + 1), kMostPanels);
  tile.panels = static_cast<int>(even_part(ceil_quotient(hinted(columns), op::panel_width(dtype)), widest));

  constexpr int64_t kTolerablePadding = 64;  // One row in so many.
  const int64_t padding = ceil_quotient(hinted(rows), tile.rows) * tile.rows - hinted(rows);
  tile.ragged = tile.rows > 1 && padding * kTolerablePadding > hinted(rows);
  tile.unroll = knob("K_UNROLL", 4);
  return tile;
}

void CostModel::configure(MatMulKernel& kernel) const {
  MatMulKernel::Config& config = kernel.config;
  config.tile = choose_tile(kernel.dtype, kernel.rows, kernel.columns);
  const int64_t element = size_of(kernel.dtype);
  const int64_t rows = hinted(kernel.rows);
  const int64_t columns = hinted(kernel.columns);
  const int64_t depth = hinted(kernel.depth) * kernel.taps;

  const int64_t deepest = knob("K_KC", 384);
  config.depth_block = kernel.taps > 1 || provably_le(kernel.depth, deepest) ? 0
                       : kernel.depth.is_constant()                          ? even_part(depth, deepest, 16)
                                                                             : deepest;
  // A window's taps overlap, so a pixel adds far less to the cache than it reads.
  const int64_t row_bytes =
      element * (config.depth_block > 0 ? config.depth_block : std::min(depth, 2 * hinted(kernel.depth)));
  const int64_t cache = knob("K_CACHE", kCacheBytes / 1024) * 1024;

  // In cycles for one element that comes from beyond the cache, and for the start of a task.
  const double left_cost = knob("K_LEFT", 15) / 100.0;
  const double right_cost = knob("K_RIGHT", 10) / 100.0 + (kernel.packed ? 0 : 0.25);
  constexpr double kTaskCost = 300;
  const double multiply_add = 0.5 * static_cast<double>(element) / target_.vector_bytes;
  double least = std::numeric_limits<double>::infinity();
  for (int64_t row_limit = 1536; row_limit >= config.tile.rows; row_limit = row_limit * 3 / 4) {
    const int64_t row_block =
        even_part(kernel.rows.is_constant() ? rows : std::max<int64_t>(rows, 48), row_limit, config.tile.rows);
    for (int64_t tiles = 64; tiles >= 1; tiles = tiles * 3 / 4) {
      const int64_t column_block = even_part(columns, tiles * kernel.tile_columns(), kernel.tile_columns());
      const bool smallest = tiles == 1 && row_limit * 3 / 4 < config.tile.rows;
      if (row_block * (row_bytes + column_block * element) > cache && !smallest) continue;
      const auto m = static_cast<double>(std::min(row_block, rows));
      const auto n = static_cast<double>(column_block);
      const double task =
          kTaskCost + static_cast<double>(depth) * (m * n * multiply_add + m * left_cost + n * right_cost);
      const int64_t tasks =
          hinted(kernel.batches) * ceil_quotient(rows, row_block) * ceil_quotient(columns, column_block);
      // Threads never run quite in step, so on average one waits for a part of the other's last task.
      const double rounds =
          static_cast<double>(ceil_quotient(tasks, threads_)) + (threads_ > 1 ? knob("K_SKEW", 15) / 100.0 : 0);
      if (task * rounds < least) {
        least = task * rounds;
        config.row_block = row_block;
        config.column_block = column_block;
      }
    }
  }
  config.rows_first = columns > rows;
  config.prefetch = knob("K_PREFETCH", 1) && columns * depth * element > 32 * 1024;
}

void CostModel::configure(DepthwiseKernel& kernel) const {
  // Registers hold the sums, one row of the filter and a pixel.
  const int64_t most = std::clamp<int64_t>(target_.vector_registers - kernel.horizontal.window.size - 2, 4, 8);
  const Dim& width = kernel.horizontal.output;
  kernel.config.pixels = static_cast<int>(width.is_constant() ? even_part(hinted(width), most) : most);
  kernel.config.channel_block = even_part(kernel.channels, knob("K_DW", 256), op::panel_width(kernel.dtype));
}

void CostModel::configure(AttentionKernel& kernel) const {
  AttentionKernel::Config& config = kernel.config;
  const int64_t queries =
      kernel.queries.is_constant() ? hinted(kernel.queries) : std::max<int64_t>(hinted(kernel.queries), 48);
  const bool few_tasks = hinted(kernel.batches) < 2 * int64_t{threads_};
  if (kernel.attributes.causal) {
    config.query_block = AttentionKernel::kCausalBlock / (few_tasks ? 2 : 1);
  } else {
    config.query_block = even_part(queries, few_tasks ? 48 : 132, 6);
  }
  config.tile = choose_tile(kernel.dtype, min(kernel.queries, config.query_block), kernel.value_width);
}

}  // namespace fusee
