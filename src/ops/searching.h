// Ops that find positions. All give i64.
#pragma once

#include "graph/value.h"

namespace fusee::ops {

/// Where each value would go along the last axis of `sorted`: before its equals, or with `right` after them.
/// `sorted` is a vector, or has the values' other axes.
Value search_sorted(Value sorted, Value values, bool right);

/// The first `count` row-major positions at which the mask is true, padded with -1 if there are fewer.
Value true_positions(Value mask, const Dim& count);

/// For each of `count` positions, how many elements of the vector `starts` are at or before it. Each start must be from
/// 0 to `count`.
Value starts_passed(Value starts, const Dim& count);

}  // namespace fusee::ops
