#include "schedule/formula.h"

#include <array>
#include <bit>

#include "support/error.h"

namespace fusee {
namespace {

std::string attributes(const Expr& expr) {
  switch (expr.kind) {
    case Expr::Kind::kLiteral:
      if (const auto* integer = std::get_if<int64_t>(&expr.literal)) return std::to_string(*integer);
      return fmt::format("{}", std::get<double>(expr.literal));
    case Expr::Kind::kIndex: return to_string(expr.position);
    case Expr::Kind::kInRange: return fmt::format("0 <= {} < {}", to_string(expr.position), to_string(expr.extent));
    case Expr::Kind::kLoad: return fmt::format("b{}[{}]", expr.buffer, to_string(expr.position));
    case Expr::Kind::kApply: return std::string(info(expr.op).name);
    case Expr::Kind::kCheckIndex:
      return fmt::format("check{} i{} < {}:", expr.wrap ? " wrapped" : "", expr.variable, to_string(expr.extent));
    case Expr::Kind::kAfter: return "after";
    case Expr::Kind::kFold:
      return fmt::format("{} over i{} < {}:", to_string(expr.reduction), expr.variable, to_string(expr.extent));
    case Expr::Kind::kAccumulator: return "accumulator";
  }
  internal_error("an expression's kind is unknown");
}

}  // namespace

Formula Formula::load(DType dtype, BufferId buffer, const Dim& position) {
  return {{{.kind = Expr::Kind::kLoad, .dtype = dtype, .position = position, .buffer = buffer}}, 0};
}

Formula Formula::with(Variable variable, const Dim& value) const {
  Formula formula = *this;
  for (Expr& expr : formula.exprs) expr.position = substitute_index(expr.position, variable, value);
  return formula;
}

std::vector<uint64_t> Formula::dependencies() const {
  std::vector<uint64_t> masks;
  std::array<uint64_t, Dim::kMaxIndices> stands_for{};
  for (int variable = 0; variable < Dim::kMaxIndices; ++variable) stands_for[variable] = uint64_t{1} << variable;
  for (const Expr& expr : exprs) {
    uint64_t mask = expr.guard == kNoExpr ? 0 : masks[expr.guard];
    for (const ExprId operand : expr.operands) mask |= masks[operand];
    for (uint64_t rest = expr.position.indices(); rest != 0; rest &= rest - 1)
      mask |= stands_for[std::countr_zero(rest)];
    if (expr.kind == Expr::Kind::kAccumulator) mask = uint64_t{1} << kColumn;
    if (expr.kind == Expr::Kind::kCheckIndex) stands_for[expr.variable] = mask;
    if (expr.kind == Expr::Kind::kFold) mask &= ~stands_for[expr.variable];
    masks.push_back(mask);
  }
  return masks;
}

std::string to_string(const Formula& formula, int indent) {
  std::string text;
  for (ExprId id = 0; id < std::ssize(formula.exprs); ++id) {
    const Expr& expr = formula.exprs[id];
    text.append(indent, ' ') += fmt::format("v{}: {} = {}", id, to_string(expr.dtype), attributes(expr));
    for (const ExprId operand : expr.operands) text += fmt::format(" v{}", operand);
    text += expr.guard == kNoExpr ? "\n" : fmt::format(" if v{}\n", expr.guard);
  }
  return text.append(indent, ' ') + fmt::format("give v{}\n", formula.result);
}

}  // namespace fusee
