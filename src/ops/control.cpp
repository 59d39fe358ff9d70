#include "ops/control.h"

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

  const Values& carry(const Values& initial) {
    builder_.set_origin(index_.node().origin);
    for (const Value& value : initial) states_.push_back(builder_.add(op::State{}, {value, index_}));
    return states_;
  }

  Looped finish(const Trip& trip) const {
    builder_.set_origin(index_.node().origin);
    require<Unsupported>(trip.states.size() == states_.size(), "a branch or a loop gives {} values in place of {}",
                         trip.states.size(), states_.size());
    Values operands{index_, trip.again ? trip.again : always()};
    for (size_t i = 0; i < states_.size(); ++i) {
      if (trip.states[i].type() != states_[i].type()) {
        const std::vector<std::string> names = names_of(builder_.symbols());
        fail<Unsupported>("a branch or a loop gives {} in place of {}", to_string(trip.states[i].type(), names),
                          to_string(states_[i].type(), names));
      }
      operands.insert(operands.end(), {states_[i], trip.states[i]});
    }
    const std::optional<Dim>& trips = index_.node().as<op::Loop>()->trips;
    require<Unsupported>(
        trip.rows.empty() || (trips && is_always(index_.operand(0).node()) && is_always(operands[1].node())),
        "the number of rows that a loop gives depends on a condition");

    const Value end = builder_.add(op::Repeat{}, operands);
    Looped looped;
    for (const Value& state : states_) looped.states.push_back(builder_.add(op::Final{}, {end, state}));
    for (const Value& row : trip.rows)
      looped.stacks.push_back(builder_.add(op::Stacked{trips.value_or(0)}, {end, row}));
    return looped;
  }

 private:
  Value always() const { return constant(builder_, DType::kBool, int64_t{1}); }

  Builder& builder_;
  NodeId outer_;
  Value index_;
  Values states_;
};

/// What `side` gives if the condition holds, and else `otherwise`, or zeros.
Values where(Value condition, const std::function<Values()>& side, const std::optional<Values>& otherwise) {
  OpenLoop once(condition.builder(), 1, condition);
  const Values results = side();
  Values zeros;
  for (const Value& result : results) zeros.push_back(constant_like(result, int64_t{0}));
  once.carry(otherwise.value_or(zeros));
  return once.finish({results}).states;
}

}  // namespace

Values branch(Value condition, const std::function<Values()>& if_true, const std::function<Values()>& if_false) {
  if (condition.node().is<op::Constant>()) return is_always(condition.node()) ? if_true() : if_false();
  const Value opposite = ~condition;
  return where(opposite, if_false, where(condition, if_true, std::nullopt));
}

Looped loop(Builder& builder, const std::optional<Dim>& trips, Value condition, const Values& states,
            const LoopBody& body) {
  OpenLoop open(builder, trips, condition);
  return open.finish(body(open.index(), open.carry(states)));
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
