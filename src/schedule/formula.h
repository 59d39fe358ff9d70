// A formula says how to compute one element of a tensor from the loop variables. Fused ops become one formula.
#pragma once

#include <string>
#include <vector>

#include "graph/scalar_op.h"
#include "shape/dim.h"

namespace fusee {

/// The loop variables that kernels bind, as ids for Dim::index. Ids from kFirstLocal on belong to a Formula.
enum Variable : uint8_t {
  kColumn,  ///< The variable that runs along a vector's lanes.
  kRow,
  kBatch,
  kTap,    ///< An element of a convolution's window.
  kDepth,  ///< What a contraction sums over, or a scan walks along.
  kFlat,   ///< A row-major position, until it is split into a row and a column.
  kFirstLocal,
};

/// While scheduling, one of the graph's buffers (grouping.h). In a finished kernel, the position among its own.
using BufferId = int;
inline constexpr BufferId kNoBuffer = -1;
/// In place of a buffer: the rows that one part of a kernel passes to the next, which never reach memory.
inline constexpr BufferId kPassedInScratch = -2;

using ExprId = int;
inline constexpr ExprId kNoExpr = -1;

/// One value of a Formula.
struct Expr {
  enum class Kind : uint8_t {
    kLiteral,      ///< `literal`.
    kIndex,        ///< `position`, as an i64.
    kInRange,      ///< Whether `position` is in [0, extent).
    kLoad,         ///< Element `position` of `buffer`.
    kApply,        ///< `op` on the operands.
    kCheckIndex,   ///< Its operand, wrapped if `wrap`; outside [0, extent), 0 and a fault. It defines `variable`.
    kAfter,        ///< Its last operand. The others are there for their faults.
    kFold,         ///< Its operand for each `variable` in [0, extent), combined in that order by `reduction`.
    kAccumulator,  ///< The contraction's result, in an epilogue.
  };

  Kind kind;
  DType dtype;
  std::vector<ExprId> operands;
  /// A bool. Where it is false the value is not used, no memory may be touched and nothing may fault.
  ExprId guard = kNoExpr;
  Scalar literal;
  Dim position;
  Dim extent;
  BufferId buffer = kNoBuffer;
  int variable = -1;
  ScalarOp op = ScalarOp::kCopy;
  ReduceKind reduction = ReduceKind::kSum;
  bool wrap = false;
};

/// How to compute one element from the loop variables. Each Expr comes after all that it uses.
struct Formula {
  std::vector<Expr> exprs;
  ExprId result = kNoExpr;

  /// The formula that only loads element `position` of `buffer`.
  static Formula load(DType dtype, BufferId buffer, const Dim& position);

  DType dtype() const { return exprs[result].dtype; }
  /// With `variable` replaced in every position.
  Formula with(Variable variable, const Dim& value) const;
  /// For each Expr, a bit for each variable that it depends on, also by way of an index that it loads.
  std::vector<uint64_t> dependencies() const;
};

/// One line for each Expr. Equal text means equal code.
std::string to_string(const Formula& formula, int indent);

}  // namespace fusee
