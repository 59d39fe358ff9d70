#include "ops/control.h"

#include <algorithm>
#include <array>

#include "ops/selection.h"
#include "ops/views.h"
#include "support/error.h"

namespace fusee::ops {
namespace {

/// A loop while its body is built.
class OpenLoop {
 public:
  OpenLoop(Builder& builder, const std::optional<Dim>& trips, Value condition)
      : builder_(builder),
        outer_(builder.body()),
        index_(builder.add(op::Loop{trips}, {condition ? condition : always()})) {
    builder_.set_body(index_.id());
  }
  ~OpenLoop() { builder_.set_body(outer_); }
  OpenLoop(const OpenLoop&) = delete;
  OpenLoop& operator=(const OpenLoop&) = delete;

  Value index() const { return index_; }

  const Values& carry(const Values& initial, const Resizing& resizing) {
    builder_.set_origin(index_.node().origin);
    for (size_t i = 0; i < initial.size(); ++i) add_state(initial[i], i < resizing.size() ? resizing[i] : Axes());
    return states_;
  }

  /// Whether `size` has a value only during a trip.
  bool is_own(const Dim& size) const {
    std::set<int> symbols;
    add_symbols(size, symbols);
    return std::ranges::any_of(symbols, [&](int symbol) {
      const std::optional<NodeId> definition = builder_.nesting().definition_of(symbol);
      return definition && builder_.nesting().loop_of(*definition) == index_.id();
    });
  }

  Looped finish(Trip trip, bool may_resize) {
    builder_.set_origin(index_.node().origin);
    require<Unsupported>(trip.states.size() == states_.size(), "a branch or a loop gives {} values in place of {}",
                         trip.states.size(), states_.size());
    const size_t carried = states_.size();
    const std::optional<Dim>& trips = index_.node().as<op::Loop>()->trips;
    const Value again = trip.again ? trip.again : always();
    if (!trip.rows.empty() && !(trips && is_always(index_.operand(0).node()) && is_always(again.node()))) {
      require<Unsupported>(may_resize, "the number of rows that a loop gives depends on a condition");
      for (const Value& row : std::exchange(trip.rows, {})) trip.states.push_back(append_on_each_trip(row));
    }
    Values operands{index_, again};
    for (size_t i = 0; i < states_.size(); ++i) {
      require_fit(states_[i], trip.states[i]);
      operands.insert(operands.end(), {states_[i], trip.states[i]});
    }

    const Value end = builder_.add(op::Repeat{}, operands);
    Looped looped;
    for (size_t i = 0; i < states_.size(); ++i) {
      const Axes& axes = states_[i].node().as<op::State>()->axes;
      const Value last = builder_.add(op::Final{axes, new_sizes(trip.states[i], axes)}, {end, states_[i]});
      (i < carried ? looped.states : looped.stacks).push_back(last);
    }
    for (const Value& row : trip.rows)
      looped.stacks.push_back(builder_.add(op::Stacked{trips.value_or(0)}, {end, row}));
    return looped;
  }

 private:
  Value always() const { return constant(builder_, DType::kBool, int64_t{1}); }

  /// Symbols for these axes, with the hints of `like`.
  Shape new_sizes(Value like, const Axes& axes) const {
    constexpr int64_t kUsualSize = 16;  // For an axis that starts empty.
    Shape sizes;
    for (const int axis : axes) {
      const int64_t hint = like.size(axis).evaluate(hints_of(builder_.symbols()));
      sizes.push_back(size_from_data(builder_, hint > 0 ? hint : kUsualSize));
    }
    return sizes;
  }

  Value add_state(Value first, const Axes& axes) {
    return states_.emplace_back(builder_.add(op::State{axes, new_sizes(first, axes)}, {first, index_}));
  }

  /// Adds a state that starts with no rows, and returns its next value.
  Value append_on_each_trip(Value row) {
    const Value piece = unsqueeze(row, 0);
    Shape none = piece.shape();
    none[0] = 0;
    return concat(std::array{add_state(broadcast_to(constant(builder_, row.dtype(), int64_t{0}), none), {0}), piece},
                  0);
  }

  void require_fit(Value state, Value next) const {
    Type type = next.type();
    for (const int axis : state.node().as<op::State>()->axes) {
      if (axis < type.rank()) type.shape[axis] = state.size(axis);
    }
    if (type == state.type()) return;
    const std::vector<std::string> names = names_of(builder_.symbols());
    fail<Unsupported>("a branch or a loop gives {} in place of {}", to_string(next.type(), names),
                      to_string(state.type(), names));
  }

  Builder& builder_;
  NodeId outer_;
  Value index_;
  Values states_;
};

/// Zeros to stand for a result of a side that is not taken. An axis is empty if its size may not exist then.
Value placeholder(const OpenLoop& side, Value result) {
  Shape shape = result.shape();
  for (Dim& size : shape) {
    if (side.is_own(size) || (is_from_data(size, result.builder().symbols()) && !provably_le(0, size))) size = 0;
  }
  return broadcast_to(constant(result.builder(), result.dtype(), int64_t{0}), shape);
}

/// What `side` gives if the condition holds, and else `otherwise`, or zeros.
Values where(Value condition, const std::function<Values()>& side, const std::optional<Values>& otherwise,
             bool may_resize) {
  OpenLoop once(condition.builder(), 1, condition);
  const Values results = side();
  Values first = otherwise.value_or(Values());
  for (size_t i = 0; !otherwise && i < results.size(); ++i) first.push_back(placeholder(once, results[i]));
  Resizing resizing(std::min(first.size(), results.size()));
  for (size_t i = 0; may_resize && i < resizing.size(); ++i) {
    for (int axis = 0; axis < std::min(first[i].rank(), results[i].rank()); ++axis) {
      if (first[i].size(axis) != results[i].size(axis)) resizing[i].push_back(axis);
    }
  }
  once.carry(first, resizing);
  return once.finish({results}, may_resize).states;
}

}  // namespace

Values branch(Value condition, const std::function<Values()>& if_true, const std::function<Values()>& if_false,
              bool may_resize) {
  if (condition.node().is<op::Constant>()) return is_always(condition.node()) ? if_true() : if_false();
  const Value opposite = ~condition;
  return where(opposite, if_false, where(condition, if_true, std::nullopt, may_resize), may_resize);
}

Looped loop(Builder& builder, const std::optional<Dim>& trips, Value condition, const Values& states,
            const LoopBody& body, const std::optional<Resizing>& resizing) {
  OpenLoop open(builder, trips, condition);
  return open.finish(body(open.index(), open.carry(states, resizing.value_or(Resizing()))), resizing.has_value());
}

Looped unroll(Builder& builder, int64_t trips, const Values& states, const LoopBody& body) {
  Looped looped{states};
  std::vector<Values> rows;
  for (Counter counter(builder); trips > 0; --trips) {
    Trip trip = body(counter.next(), looped.states);
    invariant(!trip.again, "a loop that is unrolled has a condition");
    looped.states = std::move(trip.states);
    rows.resize(trip.rows.size());
    for (size_t i = 0; i < rows.size(); ++i) rows[i].push_back(unsqueeze(trip.rows[i], 0));
  }
  for (const Values& pieces : rows) looped.stacks.push_back(concat(pieces, 0));
  return looped;
}

bool is_short(const Dim& trips) {
  constexpr int64_t kMostUnrolled = 8;
  return trips.is_constant() && trips.constant() > 0 && trips.constant() <= kMostUnrolled;
}

}  // namespace fusee::ops
