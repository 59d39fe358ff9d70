// What loops cost. The default configs are in default_config.cpp.
#include "schedule/cost_model.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "support/overloaded.h"

namespace fusee {
namespace {

// In cycles.
constexpr double kInstruction = 0.5;
constexpr double kDivision = 4;
constexpr double kRowOverhead = 4;
constexpr double kTailOverhead = 4;
constexpr double kStoredVector = 4;  ///< To write a vector to memory and read it back in another kernel.

/// A row that is longer gains nothing from staying in cache, and leaves threads too few tasks.
constexpr int64_t kLongestSharedRow = 64 * 1024;
/// Bytes, for each thread.
constexpr int64_t kStaysInCache = int64_t{256} * 1024;

int count_divisions(const Dim& position, uint64_t variables) {
  int count = 0;
  for (const Term& term : position.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (atom->kind == Atom::Kind::kFloorDiv && (atom->indices & variables) != 0) ++count;
    }
  }
  return count;
}

/// To read or write one vector at `position`.
double access_cycles(const Dim& position, int lanes) {
  const std::optional<Dim> stride = stride_along(position, kColumn);
  if (stride == Dim(1)) return 1;
  return lanes * (1.5 + kDivision * count_divisions(position, uint64_t{1} << kColumn));
}

}  // namespace

int natural_lanes(const Formula& formula, const Target& target) {
  const bool doubles = std::ranges::any_of(formula.exprs, [](const Expr& expr) { return expr.dtype == DType::kF64; });
  return target.vector_bytes / (doubles ? 8 : 4);
}

int64_t CostModel::hinted(const Dim& size) const { return std::max<int64_t>(size.evaluate(hints_), 1); }

double CostModel::cycles_per_row(const Stage& stage) const {
  const Formula& formula = stage.store.value;
  const int64_t columns = hinted(stage.columns);
  const int lanes = natural_lanes(formula, target_);
  const int used_lanes = static_cast<int>(std::min<int64_t>(lanes, columns));
  const std::vector<uint64_t> dependencies = formula.dependencies();
  std::vector<double> trips(Dim::kMaxIndices, 1);
  trips[kDepth] = static_cast<double>(hinted(stage.depth));
  for (const Expr& expr : formula.exprs) {
    if (expr.kind == Expr::Kind::kFold) trips[expr.variable] = static_cast<double>(hinted(expr.extent));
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

double CostModel::cycles(const Stage& stage, const Dim& rows) const {
  return static_cast<double>(hinted(rows)) * cycles_per_row(stage);
}

bool CostModel::worth_sharing_rows(const Stage& stage, const Dim& rows, const LoopKernel& alone) const {
  if (hinted(stage.columns) > kLongestSharedRow) return false;
  if (stage.columns == 1) return true;
  // A row is one task, so too few would leave threads idle that the stage alone would use.
  constexpr double kWorthSharingOut = 50'000;
  if (hinted(rows) < threads_ && alone.has_free_columns() && cycles(stage, rows) > kWorthSharingOut) return false;
  const double vectors = static_cast<double>(hinted(rows * stage.columns)) / natural_lanes(stage.store.value, target_);
  const double saved = vectors * kStoredVector + static_cast<double>(hinted(rows)) * (kRowOverhead + kTailOverhead);
  return cycles(stage, rows) <= cycles(alone.stages[0], alone.rows) + saved;
}

bool CostModel::worth_reading_once(const Dim& bytes, const Dim& rows) const {
  return hinted(bytes) > kStaysInCache * threads_ && hinted(rows) >= 4 * int64_t{threads_};
}

bool CostModel::worth_chaining(const MatMulKernel& product, const DepthwiseKernel& depthwise, bool comes_before) const {
  // A thread reads all the weights for each row, and computes again the rows that its first window shares with another.
  constexpr int64_t kLeastPixels = 12;
  constexpr int64_t kRowsForEachShared = 4;
  const int64_t element = size_of(depthwise.dtype);
  const int64_t pixels = hinted(comes_before ? depthwise.horizontal.input : depthwise.horizontal.output);
  const int64_t kept_rows = comes_before ? depthwise.vertical.window.span() : 1;
  const int64_t weight_bytes = hinted(product.columns * product.depth) * product.taps * element;
  return product.packed && pixels >= kLeastPixels && 2 * weight_bytes <= kStaysInCache &&
         pixels * depthwise.channels * element <= 2 * kStaysInCache / (kept_rows + 1) &&
         hinted(product.rows) * depthwise.channels * element > kStaysInCache * threads_ &&
         hinted(depthwise.images * depthwise.vertical.output) / threads_ / kRowsForEachShared >=
             std::max<int64_t>(kept_rows - 1, 2);
}

Dim CostModel::work(const Kernel& kernel) const {
  const auto multiply_adds = [&](const Dim& count, DType dtype) {
    return floor_div(count, 2 * target_.vector_bytes / size_of(dtype));
  };
  const auto product = [&](const MatMulKernel& k) {
    // Even one row costs as much as several, as the weights must be read.
    constexpr int kRowsPerRead = 8;
    return multiply_adds(k.batches * (k.rows + kRowsPerRead) * k.columns * (k.depth * k.taps + kRowsPerRead), k.dtype);
  };
  const auto depthwise = [&](const DepthwiseKernel& k) {
    const Dim outputs = k.images * k.vertical.output * k.horizontal.output * k.channels;
    return multiply_adds(outputs * 4 * k.vertical.window.size * k.horizontal.window.size, k.dtype);
  };
  const auto cases = Overloaded{
      [&](const LoopKernel& k) {
        // In sixteenths of a cycle, as a column can cost less than one.
        Dim per_row = 0;
        for (const Stage& stage : k.stages) {
          const double per_element = cycles_per_row(stage) / static_cast<double>(hinted(stage.columns * stage.depth));
          per_row += stage.columns * stage.depth * static_cast<int64_t>(std::min(16 * per_element + 4, 1e9));
        }
        return floor_div(k.rows * per_row, 16);
      },
      product,
      [&](const WinogradKernel& k) { return multiply_adds(k.planes() * k.rows() * k.columns * k.depth, k.dtype); },
      depthwise,
      [&](const ChainKernel& k) {
        return (k.before ? product(*k.before) : 0) + depthwise(k.depthwise) + (k.after ? product(*k.after) : 0);
      },
      [&](const AttentionKernel& k) {
        constexpr int kSoftmaxCost = 32;
        return multiply_adds(k.batches * (k.queries + 8) * k.keys * (k.depth + k.value_width + kSoftmaxCost), k.dtype);
      },
      [](const ScatterKernel& k) { return k.outer * k.inner * (floor_div(k.length, 4) + 3 * k.count); },
      [](const SortKernel& k) {
        constexpr int kCyclesPerElement = 80;
        return k.rows * k.length * kCyclesPerElement;
      },
  };
  return std::visit(cases, kernel.body);
}

}  // namespace fusee
