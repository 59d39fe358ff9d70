// Builds branches and loops from callbacks. A callback may use any value from outside, and may branch and loop itself,
// but its own values may leave only as its result. Conditions are bools of rank 0.
#pragma once

#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "graph/value.h"

namespace fusee::ops {

using Values = std::vector<Value>;

/// Only the side that is taken runs, and can fault. Both must give the same dtypes and ranks. Where their sizes differ,
/// the result's is a size from data if it `may_resize`, and otherwise that is Unsupported.
Values branch(Value condition, const std::function<Values()>& if_true, const std::function<Values()>& if_false,
              bool may_resize = false);

/// What one trip of a loop gives.
struct Trip {
  Values states;  ///< For the next trip.
  Values rows;    ///< Each is stacked with those of the other trips, along a new first axis.
  Value again;    ///< The condition of the next trip. Empty for true.
};

/// `index` is an i64 of rank 0, which counts from 0.
using LoopBody = std::function<Trip(Value index, const Values& states)>;

/// A loop's results: its final states, and a stack for each of Trip::rows.
struct Looped {
  Values states;
  Values stacks;
};

/// For the first states of a loop, the sorted axes whose sizes may change from trip to trip.
using Resizing = std::vector<std::vector<int>>;

/// Runs `body` at most `trips` times, and while the conditions hold. `condition` is that of the first trip, and empty
/// for true. Work that is the same on each trip is done once, before the first, unless it can fault.
/// Throws Unsupported if a state changes its type other than by `resizing`. Without any `resizing`, it also does if
/// there are rows and their number depends on a condition.
Looped loop(Builder& builder, const std::optional<Dim>& trips, Value condition, const Values& states,
            const LoopBody& body, const std::optional<Resizing>& resizing = {});

/// Builds `body` once for each trip, so states may change their types. There must be a trip, and no condition.
Looped unroll(Builder& builder, int64_t trips, const Values& states, const LoopBody& body);

/// Whether so few trips are better unrolled, which lets them fuse and saves the copies between them.
bool is_short(const Dim& trips);

/// The indices 0, 1, 2 and so on, each in memory, so that the steps of an unrolled loop share their kernels.
class Counter {
 public:
  explicit Counter(Builder& builder) : next_(stored(size_value(builder, 0))) {}
  Value next() { return std::exchange(next_, stored(next_ + 1)); }

 private:
  Value next_;
};

}  // namespace fusee::ops
