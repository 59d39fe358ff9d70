#include "ops/recurrent.h"

#include "ops/contractions.h"
#include "ops/indexing.h"

namespace fusee::ops {
namespace {

/// Builds the arithmetic of a cell. The pre-activation sums of all gates lie side by side along the last axis.
class Gates {
 public:
  explicit Gates(const RecurrentCell& cell) : cell_(cell), hidden_(cell.hidden_weights.size(1)) {}

  /// The input's part of the sums at all times, as one product.
  Value project(Value x) const {
    const Value rows = reshape(x, {x.size(0) * x.size(1), x.size(2)});
    const Value product =
        cell_.multiply ? cell_.multiply(rows, false) : matmul(rows, transpose(cell_.input_weights, 0, 1));
    const Value sums = cell_.input_bias ? product + cell_.input_bias : product;
    return reshape(sums, {x.size(0), x.size(1), sums.size(1)});
  }

  /// The next states. `x` is one time step of project()'s result.
  Values step(Value x, const Values& states) const {
    if (cell_.kind == RecurrentCell::Kind::kLstm) return lstm(x, states[0], states[1]);
    if (cell_.kind == RecurrentCell::Kind::kGru) return {gru(x, states[0])};
    return {activate(0, x + recur(states[0], 0, 1))};
  }

 private:
  Value gru(Value x, Value h) const {
    const Value both = activate(0, part(x, 0, 2) + recur(h, 0, 2));
    const Value update = part(both, cell_.blocks[0]);
    const Value reset = part(both, cell_.blocks[1]);
    const Value kept = cell_.resets_product ? reset * recur(h, 2, 1) : recur(reset * h, 2, 1);
    return (1 - update) * activate(1, part(x, 2) + kept) + update * h;
  }

  Values lstm(Value x, Value h, Value c) const {
    const Value sums = x + recur(h, 0, 4);
    const auto gate = [&](int i, Value seen) {
      const Value sum = part(sums, cell_.blocks[i]);
      return activate(0, cell_.peepholes ? sum + part(cell_.peepholes, i) * seen : sum);
    };
    const Value input = gate(0, c);
    const Value forget = cell_.couples_gates ? 1 - input : gate(2, c);
    const Value next = forget * c + input * activate(1, part(sums, cell_.blocks[3]));
    return {gate(1, next) * activate(2, next), next};
  }

  Value part(Value x, int first, int count = 1) const {
    return slice(x, x.rank() - 1, first * hidden_, count * hidden_);
  }

  Value recur(Value h, int first, int count) const {
    const Value sums = cell_.multiply ? part(cell_.multiply(h, true), first, count)
                                      : matmul(h, part(transpose(cell_.hidden_weights, 0, 1), first, count));
    return cell_.hidden_bias ? sums + part(cell_.hidden_bias, first, count) : sums;
  }

  Value activate(int function, Value x) const { return cell_.activations.at(function)(x); }

  const RecurrentCell& cell_;
  Dim hidden_;
};

}  // namespace

Looped run_recurrent(const RecurrentCell& cell, Value x, const Values& states, Value lengths, bool backward) {
  Builder& builder = x.builder();
  const Gates gates(cell);
  const Value projected = gates.project(x);
  const Dim& length = x.size(0);
  const LoopBody body = [&](Value index, const Values& before) -> Trip {
    const Value time = backward ? size_value(builder, length - 1) - index : index;
    Values after = gates.step(take(projected, 0, time), before);
    if (!lengths) return {after, {after[0]}};
    const Value within = time < along(lengths, 0, 2);
    const Value row = select(within, after[0], 0);
    for (size_t i = 0; i < after.size(); ++i) after[i] = select(within, after[i], before[i]);
    return {after, {row}};
  };
  Looped looped =
      is_short(length) ? unroll(builder, length.constant(), states, body) : loop(builder, length, {}, states, body);
  if (backward) looped.stacks[0] = flip(looped.stacks[0], {0});
  return looped;
}

}  // namespace fusee::ops
