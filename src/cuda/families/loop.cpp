#include "cuda/families/loop.h"

#include <algorithm>

#include "cuda/families/row_reduction.h"
#include "shape/integer.h"
#include "support/error.h"

namespace fusee::cuda {
namespace {

constexpr int kMostLanes = 8;
constexpr int kMostThreads = 512;
constexpr int kUsualThreads = 128;
/// The unit in which global memory is read and written.
constexpr int kSectorBytes = 32;

bool any_expr(const Stage& stage, const std::function<bool(const Expr&)>& test) {
  return std::ranges::any_of(stage.store.value.exprs, test);
}

/// Whether the stage reads something down its columns.
bool transposes(const Stage& stage) {
  return any_expr(stage, [](const Expr& expr) {
    const std::optional<Dim> stride = stride_along(expr.position, kColumn);
    return expr.kind == Expr::Kind::kLoad && stride && !provably_le(*stride, 4) &&
           starts_contiguously(expr.position, kRow);
  });
}

/// As many lanes as make a vector of the widest elements that stream through the kernel.
int natural_lanes(const RowLoops& loops) {
  int widest = kVectorBytes / kMostLanes;
  const auto note = [&](const Dim& position, DType dtype) {
    const bool streams = loops.rows == 1 || (position.indices() & ~(uint64_t{1} << kColumn)) != 0;
    if (streams && stride_along(position, kColumn) == Dim(1)) widest = std::max(widest, size_of(dtype));
  };
  for (const Stage& stage : loops.stages) {
    note(stage.store.target.position, stage.store.value.dtype());
    for (const Expr& expr : stage.store.value.exprs) {
      if (expr.kind == Expr::Kind::kLoad) note(expr.position, expr.dtype);
    }
  }
  return kVectorBytes / widest;
}

/// The most threads, up to `most`, among which so many vectors divide with few threads left idle.
int threads_for(int64_t vectors, int most) {
  int threads = power_of_two_for(vectors, 1, most);
  while (threads > kWarp && round_up_to(vectors, threads) > vectors + vectors / 8) threads /= 2;
  return threads;
}

}  // namespace

Kernel loop_kernel(RowLoops loops) { return Kernel(std::make_unique<LoopKernel>(std::move(loops))); }

double stage_cost(const Stage& stage, const Dim& rows, const fusee::Backend& backend) {
  constexpr double kStrided = 4;
  constexpr double kDivided = 20;
  constexpr double kRowOverhead = 20;
  double per_element = code_size(stage.store.value);
  const auto add_access = [&](const Dim& position) {
    const std::optional<Dim> stride = stride_along(position, kColumn);
    if (stride != Dim(0) && stride != Dim(1)) per_element += stride ? kStrided : kDivided;
  };
  for (const Expr& expr : stage.store.value.exprs) add_access(expr.position);
  add_access(stage.store.target.position);
  const auto columns = static_cast<double>(backend.hinted(stage.columns));
  return static_cast<double>(backend.hinted(rows)) * (kRowOverhead + columns * per_element);
}

std::string_view LoopKernel::family() const {
  const bool reduces = std::ranges::count(loops.stages, Stage::Kind::kReduce, &Stage::kind) > 0;
  return to_string(reduces ? Stage::Kind::kReduce : Stage::Kind::kMap);
}

void LoopKernel::count(TrafficCounter& counter) const { counter.count(loops); }

int LoopKernel::scratch_rows() const {
  // A result of one element stays in a register.
  const auto is_long = [](const Stage& stage) { return stage.row_length() != 1; };
  return std::any_of(loops.stages.begin(), loops.stages.end() - 1, is_long) ? block_rows() : 0;
}

Dim LoopKernel::work() const {
  Dim per_row = 0;
  for (const Stage& stage : loops.stages) per_row += stage.columns * instructions(stage.store.value);
  return loops.rows * per_row;
}

int LoopKernel::lanes_of(const Stage& stage) const {
  const Dim rest = mod(stage.columns, config.lanes);
  return rest.is_constant() && rest != 0 ? 1 : config.lanes;
}

void LoopKernel::visit_config(const ConfigVisitor& visitor) {
  visitor("row=", config.row_threads);
  visitor(" vectors=", config.vectors);
  visitor(" threads=", config.threads);
  visitor(" lanes=", config.lanes);
}

bool LoopKernel::has_valid_config() const {
  const bool is_tiled = loops.has_independent_columns();
  if (!is_power_of_two(config.threads, kMostThreads) || config.threads < kWarp ||
      !is_power_of_two(config.row_threads, config.threads) || !is_power_of_two(config.lanes, kMostLanes) ||
      !is_power_of_two(config.vectors, is_tiled ? 8 : 1))
    return false;
  if (is_tiled) return lanes_of(loops.stages[0]) == config.lanes;
  return std::ranges::all_of(loops.stages, [&](const Stage& stage) {
    return stage.kind != Stage::Kind::kReduce ||
           RowReduction::is_possible(stage, {config.threads, config.row_threads, lanes_of(stage)});
  });
}

void LoopKernel::set_default_config(const fusee::Backend& backend) {
  const Stage& longest =
      *std::ranges::max_element(loops.stages, {}, [&](const Stage& s) { return backend.hinted(s.columns); });
  const int64_t rows = backend.hinted(loops.rows);
  const int64_t columns = backend.hinted(longest.columns);
  int code = 0;
  for (const Stage& stage : loops.stages) code = std::max(code, code_size(stage.store.value));
  const bool folds = any_expr(longest, [](const Expr& expr) { return expr.kind == Expr::Kind::kFold; });

  config = {.lanes = natural_lanes(loops)};
  const auto has_too_many_lanes = [&] {
    return columns % config.lanes != 0 || config.lanes * code > kMostUnrolledCode ||
           (folds && rows * columns < kThreadsToFillGpu * config.lanes);
  };
  while (config.lanes > 1 && has_too_many_lanes()) config.lanes /= 2;
  const int64_t vectors = columns / config.lanes;
  // How many vectors a thread could take before the GPU has too few threads.
  const int64_t spare = std::max<int64_t>(rows * vectors / kThreadsToFillGpu, 1);

  if (loops.has_independent_columns()) {
    // A warp that transposes takes a sector of each of many rows, and so reads whole sectors of each column too.
    const int sector_threads = kSectorBytes / (config.lanes * size_of(longest.store.value.dtype()));
    const bool is_transpose = transposes(longest);
    config.row_threads = threads_for(vectors, is_transpose ? std::clamp(sector_threads, 1, 4) : kUsualThreads);
    config.threads = is_transpose ? 2 * kUsualThreads : kUsualThreads;
    const int64_t most =
        std::min<int64_t>({spare, is_transpose ? 4 : 8 / config.lanes, kMostUnrolledCode / (config.lanes * code)});
    while (!folds && 2 * config.vectors <= most && vectors >= int64_t{2} * config.vectors * config.row_threads)
      config.vectors *= 2;
    return;
  }

  // A thread keeps its elements in registers, and a row's threads read at least a cache line together.
  const int64_t each = std::min<int64_t>(spare, kMostUnrolledElements / config.lanes);
  // A row of symbolic length gets a warp however short its hint is, or its partial results would not fit in registers.
  const bool is_symbolic = !std::ranges::all_of(loops.stages, &Dim::is_constant, &Stage::columns);
  const int64_t least = is_symbolic ? kWarp : std::min<int64_t>(vectors, config.lanes == 1 ? kWarp : 8);
  const int wanted = power_of_two_for(std::max(ceil_quotient(vectors, each), least), 1, 256);
  // The nearest number of threads that every reduction can use.
  for (;; config.lanes /= 2) {
    for (const int threads : {wanted, wanted / 2, wanted / 4, wanted / 8, 4, 8, 16, kWarp}) {
      config.row_threads = threads;
      config.threads = std::max(threads, kUsualThreads);
      if (has_valid_config()) return;
    }
    invariant(config.lanes > 1, "no config suits a kernel's reductions");
  }
}

}  // namespace fusee::cuda
