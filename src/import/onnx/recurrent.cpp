// RNN, GRU and LSTM, unrolled over time.
#include <algorithm>

#include "import/onnx/table.h"
#include "ops/activations.h"
#include "ops/contractions.h"

namespace fusee::onnx {
namespace {

using namespace ops;
using Activation = std::function<Value(Value)>;

/// Those of all directions. The lists of alphas and betas have entries only for the functions that take one.
std::vector<Activation> activations_of(const Call& c, std::vector<std::string_view> names, int64_t directions) {
  const size_t needed = names.size() * directions;
  for (size_t i = 0; names.size() < needed; ++i) names.push_back(std::string_view(names[i]));
  if (const Attribute* given = c.attribute("activations")) names = given->texts;
  const auto reader = [&](const char* name) {
    return [given = c.attribute(name), next = size_t{0}](double otherwise) mutable {
      return given && next < given->reals.size() ? given->reals[next++] : otherwise;
    };
  };
  auto alpha = reader("activation_alpha");
  auto beta = reader("activation_beta");
  const auto function_of = [&](std::string_view name) -> Activation {
    if (name == "Tanh") return [](Value x) { return tanh(x); };
    if (name == "Sigmoid") return sigmoid;
    if (name == "Relu") return relu;
    if (name == "Softsign") return [](Value x) { return x / (abs(x) + 1); };
    if (name == "Softplus") return [](Value x) { return softplus(x, 1, 20); };
    if (name == "LeakyRelu") return [a = alpha(0.01F)](Value x) { return leaky_relu(x, a); };
    if (name == "ThresholdedRelu") return [a = alpha(1)](Value x) { return select(x > a, x, 0); };
    if (name == "Elu") return [a = alpha(1)](Value x) { return elu(x, a, 1, 1); };
    if (name == "Affine") return [a = alpha(1), b = beta(0)](Value x) { return x * a + b; };
    if (name == "ScaledTanh") return [a = alpha(1), b = beta(1)](Value x) { return tanh(x * b) * a; };
    if (name == "HardSigmoid")
      return [a = alpha(0.2F), b = beta(0.5)](Value x) { return minimum(maximum(x * a + b, 0), 1); };
    fail<Unsupported>("there is no activation '{}'", name);
  };
  std::vector<Activation> functions;
  for (const std::string_view name : names) functions.push_back(function_of(name));
  return functions;
}

/// One direction of a layer. Its states are h, and for an LSTM also c, each [batch, hidden].
class Cell {
 public:
  Cell(const Call& c, int64_t direction, int64_t gates, std::vector<Activation> activations)
      : c_(c),
        direction_(direction),
        gates_(gates),
        hidden_(c.ranked(2, 3, 3).size(2)),
        activations_(std::move(activations)) {}

  /// The input's part of every gate, for x[time, batch, input].
  Value project(Value x) const {
    const Value sums = multiply_matrices(c_, x, transpose(own(c_.ranked(1, 3, 3)), 0, 1));
    return c_.has(3) ? sums + slice(own(c_.ranked(3, 2, 2)), 0, 0, gates_ * hidden_) : sums;
  }

  std::vector<Value> step(Value x, const std::vector<Value>& state) const {
    const Value h = state[0];
    if (c_.op() == "RNN") return {activate(0, x + recur(h, 0, 1))};
    if (c_.op() == "GRU") {
      const Value both = activate(0, part(x, 0, 2) + recur(h, 0, 2));
      const Value update = part(both, 0);
      const Value reset = part(both, 1);
      const Value fresh =
          activate(1, part(x, 2) + (c_.flag("linear_before_reset") ? reset * recur(h, 2, 1) : recur(reset * h, 2, 1)));
      return {(1 - update) * fresh + update * h};
    }
    const Value sums = x + recur(h, 0, 4);
    const auto gate = [&](int i, Value cell) {
      return activate(0, c_.has(7) ? part(sums, i) + part(own(c_.ranked(7, 2, 2)), i) * cell : part(sums, i));
    };
    const Value input = gate(0, state[1]);
    const Value forget = c_.flag("input_forget") ? 1 - input : gate(2, state[1]);
    const Value cell = forget * state[1] + input * activate(1, part(sums, 3));
    return {gate(1, cell) * activations_.at(3 * direction_ + 2)(cell), cell};
  }

  Value own(Value x) const { return squeeze(slice(x, 0, direction_, 1), {0}); }

 private:
  Value part(Value x, int64_t first, int64_t count = 1) const {
    return slice(x, x.rank() - 1, first * hidden_, count * hidden_);
  }

  Value recur(Value h, int64_t first, int64_t count) const {
    const Value sums = multiply_matrices(c_, h, part(transpose(own(c_[2]), 0, 1), first, count));
    return c_.has(3) ? sums + part(own(c_[3]), gates_ + first, count) : sums;
  }

  Value activate(int function, Value x) const {
    if (c_.attribute("clip")) x = minimum(maximum(x, -c_.real("clip")), c_.real("clip"));
    return activations_.at(std::max<int64_t>(gates_ - 1, 1) * direction_ + function)(x);
  }

  const Call& c_;
  int64_t direction_;
  int64_t gates_;
  Dim hidden_;
  std::vector<Activation> activations_;
};

Results recurrent(const Call& c, int64_t gates, const std::vector<std::string_view>& activations) {
  const std::string_view way = c.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = way == "bidirectional" ? 2 : 1;
  const auto time_first = [&](Value x) { return c.flag("layout") ? transpose(x, 0, 1) : x; };
  const Value x = time_first(c.ranked(0, 3, 3));
  const int64_t length = fix(x.size(0));
  require<Unsupported>(length > 0, "the sequence is empty");
  const Value lengths = c.has(4) ? along(cast(c[4], DType::kI64), 0, 2) : Value();

  std::vector<std::vector<Value>> results(gates == 4 ? 3 : 2);
  for (int64_t direction = 0; direction < directions; ++direction) {
    const Cell cell(c, direction, gates, activations_of(c, activations, directions));
    const bool backward = way == "reverse" || direction == 1;
    std::vector<Value> state;
    for (size_t i = 5; i < 4 + results.size(); ++i) {
      state.push_back(c.has(i) ? c.with_size(cell.own(time_first(c.ranked(i, 3, 3))), 0, x.size(1))
                               : broadcast_to(c.number(x.dtype(), 0), {x.size(1), c[2].size(2)}));
    }
    const Value projected = cell.project(x);
    std::vector<Value> outputs;
    for (Counter counter(c.builder()); std::ssize(outputs) < length;) {
      c.translation().count_step();
      const Value time = backward ? length - 1 - counter.next() : counter.next();
      const std::vector<Value> next = cell.step(take(projected, 0, time), state);
      outputs.push_back(lengths ? select(time < lengths, next[0], 0) : next[0]);
      for (size_t i = 0; i < state.size(); ++i)
        state[i] = lengths ? select(time < lengths, next[i], state[i]) : next[i];
    }
    if (backward) std::ranges::reverse(outputs);
    results[0].push_back(stack(outputs, 0));
    for (size_t i = 0; i < state.size(); ++i) results[i + 1].push_back(state[i]);
  }
  Results joined{c.flag("layout") ? move_axes(stack(results[0], 1), 2, 0) : stack(results[0], 1)};
  for (size_t i = 1; i < results.size(); ++i) joined.emplace_back(time_first(stack(results[i], 0)));
  return joined;
}

}  // namespace

Entries recurrent_entries() {
  return {
      {"RNN", kWide, [](Call& c) { return recurrent(c, 1, {"Tanh"}); }},
      {"GRU", kWide, [](Call& c) { return recurrent(c, 3, {"Sigmoid", "Tanh"}); }},
      {"LSTM", kWide, [](Call& c) { return recurrent(c, 4, {"Sigmoid", "Tanh", "Tanh"}); }},
  };
}

}  // namespace fusee::onnx
