// Ops whose result's size follows from data, and the reading of such sizes (graph/data_sizes.h).
#pragma once

#include <functional>
#include <map>
#include <span>

#include "graph/value.h"
#include "support/error.h"

namespace fusee::ops {

/// A new symbol for a node to define.
Dim size_from_data(Builder& builder, int64_t hint);
/// The values of integers of rank 0, as sizes. Inside a branch or a loop, they are read there.
Shape read_sizes(std::span<const Value> scalars, std::span<const int64_t> hints);
/// Raises an Error with this message, when the graph runs, unless `slack` is at least 0 or `elements` is 0.
void assert_size(Builder& builder, const Dim& slack, std::string_view failure, const Dim& elements = 1);

/// The row-major positions at which x is not zero.
Value true_positions(Value x);

/// A shape, a branch or a loop depends on the values of an input, and the import has none.
class NeedsValues : public Error {
 public:
  using Error::Error;
};

/// Builds the ops of this file for an importer. A subclass may find their results at import instead, or throw
/// NeedsValues.
class Selector {
 public:
  using Build = std::function<std::vector<Value>(const std::vector<Value>&)>;

  virtual ~Selector() = default;
  /// What `build` makes of the operands, whose sizes may come from data.
  virtual std::vector<Value> select(const std::vector<Value>& operands, const Build& build) { return build(operands); }
  /// As ops::true_positions. Each use of one mask gives the same size.
  Value true_positions(Value x);

 private:
  std::map<std::pair<NodeId, NodeId>, Value> positions_;  ///< By the mask, and the body that it was used in.
};

/// The distinct rows of a tensor along its first axis.
struct Distinct {
  Value firsts;   ///< For each, the index of its first occurrence.
  Value inverse;  ///< For each row of the tensor, its place among the distinct ones.
  Value counts;
};
struct Distinction {
  bool sorted = true;  ///< Whether the rows are in ascending order, or else in that of their first occurrences.
  bool joins_nans = true;
};
Distinct distinct_rows(Value x, const Distinction& how);

struct Suppression {
  Value most;          ///< An i64: how many boxes to keep for each class of each batch.
  Value most_overlap;  ///< A box goes if its intersection with a kept one is more than this part of their union.
  Value least_score;   ///< If not empty, a box needs a higher score.
};
/// Greedy non-maximum suppression. `low` and `high` are the boxes' corners, [batches, boxes, 2], and the scores are
/// [batches, classes, boxes]. The result has a row (batch, class, box) for each box that is kept.
Value suppress_overlaps(Value low, Value high, Value scores, const Suppression& limits);

}  // namespace fusee::ops
