#include "cpu/epilogue.h"

#include <algorithm>

#include "codegen/evaluator.h"

namespace fusee::cpu {
namespace {

using codegen::Evaluator;

/// An epilogue in one row.
struct EpilogueRow {
  EpilogueRow(const Evaluator& outer, const Access& results, Val row)
      : values(outer.with(kRow, row)),
        target(values.scope().address({results.buffer, substitute_index(results.position, kColumn, 0)})) {}

  void finish(const Lanes& lanes, Val sums) const {
    store(target + lanes.first, splat(values.with(lanes, sums).result(), lanes.count), lanes.mask);
  }

  Evaluator values;
  Ptr target;
};

}  // namespace

void emit_epilogue(const Scope& scope, const ElementStore& epilogue, const Block& block, const RowFinisher& finisher) {
  Emitter& e = scope.emitter();
  const int width = std::min(2 * natural_lanes(epilogue.value, e.target()), panel_width(block.sums.dtype));
  const Evaluator outer(scope, epilogue.value);
  e.loop(0, block.rows, 1, [&](Val r) {
    const std::function<Val(Val)> finished = finisher ? finisher(r) : std::identity();
    EpilogueRow row(outer, epilogue.target, block.first_row + r);
    const Ptr sums = block.sums + (r * block.stride - block.columns.begin);
    for_each_vector(row.values.scope(), block.columns, width,
                    [&](const Lanes& lanes) { row.finish(lanes, finished(load(sums + lanes.first, lanes.count))); });
  });
}

bool is_short(const ElementStore& epilogue) {
  // Sums of bytes take a quarter of the time, so that their way through memory weighs more.
  const bool sums_integers = std::ranges::any_of(epilogue.value.exprs, [](const Expr& expr) {
    return expr.kind == Expr::Kind::kApply && expr.op == ScalarOp::kRound;
  });
  const int most_instructions = sums_integers ? 20 : 8;
  int count = 0;
  for (const Expr& expr : epilogue.value.exprs) {
    if (expr.kind == Expr::Kind::kLiteral || expr.kind == Expr::Kind::kAccumulator) continue;
    const std::optional<Dim> stride = stride_along(expr.position, kColumn);
    const bool plain_load = expr.kind == Expr::Kind::kLoad && (stride == Dim(1) || stride == Dim(0));
    if ((!plain_load && expr.kind != Expr::Kind::kApply) || is_half(expr.dtype)) return false;
    count += plain_load ? 1 : info(expr.op).cost;
  }
  return count <= most_instructions;
}

void emit_epilogue(const Scope& scope, const ElementStore& epilogue, const Lanes& lanes, Val first_row,
                   const Vals& sums, Val last_row) {
  const Evaluator outer(scope, epilogue.value);
  for (size_t r = 0; r < sums.size(); ++r) {
    EpilogueRow(outer, epilogue.target, last_row ? min(first_row + r, last_row) : first_row + r).finish(lanes, sums[r]);
  }
}

}  // namespace fusee::cpu
