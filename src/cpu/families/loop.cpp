#include "cpu/families/loop.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "shape/integer.h"

namespace fusee::cpu {
namespace {

// In cycles.
constexpr double kInstruction = 0.5;
constexpr double kDivision = 4;
constexpr double kRowOverhead = 4;
constexpr double kTailOverhead = 4;
constexpr double kStoredVector = 4;  ///< To write a vector to memory and read it back in another kernel.

/// A row that is longer gains nothing from staying in cache, and leaves threads too few tasks.
constexpr int64_t kLongestSharedRow = 64 * 1024;

/// The smallest block of columns. It is a multiple of every vector width.
constexpr int64_t kLeastBlock = 64;

int count_divisions(const Dim& position, uint64_t variables) {
  int count = 0;
  for (const Term& term : position.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (atom->kind == Atom::Kind::kFloorDiv && (atom->indices & variables) != 0) ++count;
    }
  }
  return count;
}

/// The cycles to read or write one vector at `position`.
double access_cycles(const Dim& position, int lanes) {
  const std::optional<Dim> stride = stride_along(position, kColumn);
  if (stride == Dim(1)) return 1;
  return lanes * (1.5 + kDivision * count_divisions(position, uint64_t{1} << kColumn));
}

double cycles_per_row(const Stage& stage, const CostModel& costs) {
  const Formula& formula = stage.store.value;
  const int64_t columns = costs.hinted(stage.columns);
  const int lanes = natural_lanes(formula, costs.target);
  const int used_lanes = static_cast<int>(std::min<int64_t>(lanes, columns));
  const std::vector<uint64_t> dependencies = formula.dependencies();
  std::vector<double> trips(Dim::kMaxIndices, 1);
  trips[kDepth] = static_cast<double>(costs.hinted(stage.depth));
  for (const Expr& expr : formula.exprs) {
    if (expr.kind == Expr::Kind::kFold) trips[expr.variable] = static_cast<double>(costs.hinted(expr.extent));
  }

  double per_row = kRowOverhead;
  double per_vector = stage.kind == Stage::Kind::kReduce || columns == 1
                          ? kInstruction
                          : trips[kDepth] * access_cycles(stage.store.target.position, used_lanes);
  for (size_t id = 0; id < formula.exprs.size(); ++id) {
    const Expr& expr = formula.exprs[id];
    const bool varies = (dependencies[id] >> kColumn & 1) != 0;
    double cycles = kInstruction * (expr.kind == Expr::Kind::kApply ? info(expr.op).cost : 1);
    if (expr.kind == Expr::Kind::kFold) cycles *= trips[expr.variable];
    if (varies && expr.position.indices() != 0) cycles = access_cycles(expr.position, used_lanes);
    if (varies && expr.guard != kNoExpr && (dependencies[expr.guard] >> kColumn & 1) != 0) cycles += 2;
    for (uint64_t rest = dependencies[id]; rest != 0; rest &= rest - 1) cycles *= trips[std::countr_zero(rest)];
    (varies ? per_vector : per_row) += cycles;
    per_row += kDivision * count_divisions(expr.position, uint64_t{1} << kRow);
  }
  if (columns > 1 && columns % lanes != 0) per_row += kTailOverhead;
  return per_row + per_vector * std::ceil(static_cast<double>(columns) / lanes);
}

/// The instructions for each vector of a stage that can prefetch, and 0 for any other.
int instructions_per_vector(const Stage& stage) {
  if (stage.kind != Stage::Kind::kMap || provably_le(stage.columns, 15)) return 0;
  int cost = 1;
  for (const Expr& expr : stage.store.value.exprs) cost += expr.kind == Expr::Kind::kApply ? info(expr.op).cost : 0;
  return cost;
}

}  // namespace

Kernel loop_kernel(RowLoops loops) { return kernel_of(LoopKernel{std::move(loops)}); }

RowStreams row_streams(const RowLoops& loops) {
  constexpr size_t kMostStreams = 6;
  if (loops.stages.size() == 1 || loops.rows == 1) return {};
  const auto host = std::ranges::max_element(loops.stages, {}, instructions_per_vector);
  if (instructions_per_vector(*host) == 0) return {};

  RowStreams streams{static_cast<size_t>(host - loops.stages.begin())};
  const auto add = [&](BufferId buffer, const Dim& position, DType dtype) {
    // A row that lies in scratch has no kRow in its position.
    const bool by_rows =
        position.indices() == (1U << kRow | 1U << kColumn) && stride_along(position, kColumn) == Dim(1);
    if (!by_rows || streams.starts.size() == kMostStreams) return;
    const Dim start = substitute_index(position, kColumn, 0);
    const auto same = [&](const Access& known) { return known.buffer == buffer && known.position == start; };
    if (std::ranges::any_of(streams.starts, same)) return;
    streams.starts.push_back({buffer, start});
    streams.element_bytes += size_of(dtype);
  };
  for (const Stage& stage : loops.stages) {
    if (stage.columns != host->columns) continue;
    for (const Expr& expr : stage.store.value.exprs) {
      if (expr.kind == Expr::Kind::kLoad) add(expr.buffer, expr.position, expr.dtype);
    }
    add(stage.store.target.buffer, stage.store.target.position, stage.store.value.dtype());
  }
  return streams;
}

double stage_cycles(const Stage& stage, const Dim& rows, const CostModel& costs) {
  return static_cast<double>(costs.hinted(rows)) * cycles_per_row(stage, costs);
}

bool worth_sharing_rows(const Stage& stage, const Dim& rows, const RowLoops& alone, const CostModel& costs) {
  if (costs.hinted(stage.columns) > kLongestSharedRow) return false;
  if (stage.columns == 1) return true;
  // A row is one task, so too few would leave threads idle that the stage alone would use.
  constexpr double kWorthSharingOut = 50'000;
  if (costs.hinted(rows) < costs.threads && alone.has_independent_columns() &&
      stage_cycles(stage, rows, costs) > kWorthSharingOut)
    return false;
  const double vectors =
      static_cast<double>(costs.hinted(rows * stage.columns)) / natural_lanes(stage.store.value, costs.target);
  const double saved =
      vectors * kStoredVector + static_cast<double>(costs.hinted(rows)) * (kRowOverhead + kTailOverhead);
  return stage_cycles(stage, rows, costs) <= stage_cycles(alone.stages[0], alone.rows, costs) + saved;
}

std::string_view LoopKernel::name() const {
  const bool reduces = std::ranges::count(loops.stages, Stage::Kind::kReduce, &Stage::kind) > 0;
  return to_string(reduces ? Stage::Kind::kReduce : loops.stages[0].kind);
}

Dim LoopKernel::work(const CostModel& costs) const {
  // In sixteenths of a cycle, as a column can cost less than one.
  Dim per_row = 0;
  for (const Stage& stage : loops.stages) {
    const Dim elements = stage.columns * stage.depth;
    const double per_element = cycles_per_row(stage, costs) / static_cast<double>(costs.hinted(elements));
    per_row += elements * static_cast<int64_t>(std::min(16 * per_element + 4, 1e9));
  }
  return floor_div(loops.rows * per_row, 16);
}

void LoopKernel::count(TrafficCounter& counter) const { counter.count(loops); }

void LoopKernel::visit_config(const ConfigVisitor& visitor) {
  visitor("vectors=", config.vectors);
  visitor(" block=", config.column_block);
  visitor(" prefetch=", config.prefetch);
}

bool LoopKernel::has_valid_config() const {
  return is_power_of_two(config.vectors, 4) &&
         (config.column_block == 0 || (loops.has_independent_columns() && is_block(config.column_block, kLeastBlock)));
}

void LoopKernel::set_default_config(const CostModel& costs) {
  const Stage& first = loops.stages[0];
  const auto has = [&](const std::function<bool(const Expr&)>& test) {
    return std::ranges::any_of(loops.stages,
                               [&](const Stage& s) { return std::ranges::any_of(s.store.value.exprs, test); });
  };
  const bool gathers = has([](const Expr& expr) {
    const std::optional<Dim> stride = stride_along(expr.position, kColumn);
    return !stride || (*stride != 0 && *stride != 1);
  });
  // A fold is a chain of dependent instructions, so it needs several vectors in flight to hide their latency.
  const bool folds = has([](const Expr& expr) { return expr.kind == Expr::Kind::kFold; });
  // So is a special function's polynomial, but not a call of libm.
  const bool has_long_chain = std::ranges::any_of(loops.stages, [&](const Stage& stage) {
    constexpr int64_t kManyElements = 65536;  // Fewer would not repay compiling the longer code.
    const int instructions = instructions_per_vector(stage);
    return instructions >= info(ScalarOp::kExp).cost && instructions < info(ScalarOp::kPow).cost &&
           int64_t{4} * natural_lanes(stage.store.value, costs.target) <= costs.hinted(stage.columns) &&
           costs.hinted(loops.rows * stage.columns) >= kManyElements;
  });
  config = {.vectors = folds || has_long_chain ? 4 : 2};
  if (gathers || !first.columns.is_constant()) config.vectors /= 2;

  if (const RowStreams streams = row_streams(loops); !streams.starts.empty()) {
    const int64_t in_cache = 2 * kSecondCacheBytes * costs.threads / streams.element_bytes;
    config.prefetch = costs.hinted(loops.rows * loops.stages[streams.stage].columns) > in_cache;
  }
  if (!loops.has_independent_columns()) return;
  constexpr double kBlockCycles = 4000;
  const double per_column = cycles_per_row(first, costs) / static_cast<double>(costs.hinted(first.columns));
  const int64_t block = round_up_to(static_cast<int64_t>(kBlockCycles / per_column) + 1, kLeastBlock);
  if (!provably_le(first.columns, 2 * block)) config.column_block = block;
}

void LoopKernel::add_shortlist(Variants<LoopKernel>& variants) const {
  if (std::ranges::count(loops.stages, Stage::Kind::kReduce, &Stage::kind) == std::ssize(loops.stages)) return;
  if (!row_streams(loops).starts.empty()) variants.add().config.prefetch = !config.prefetch;
  for (const int vectors : {4, 2, 1}) variants.add().config.vectors = vectors;
}

void LoopKernel::add_neighbours(Variants<LoopKernel>& variants) const {
  add_shortlist(variants);
  const Dim& columns = loops.stages[0].columns;
  const int64_t block = config.column_block == 0 ? variants.costs.hinted(columns) : config.column_block;
  for (const int64_t size : {block * 4, round_up_to(ceil_quotient(block, 4), kLeastBlock)}) {
    variants.add().config.column_block = provably_le(columns, size) ? 0 : round_up_to(size, kLeastBlock);
  }
}

}  // namespace fusee::cpu
