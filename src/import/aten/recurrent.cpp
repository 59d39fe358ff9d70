// RNN, GRU and LSTM, as single cells and as stacks of layers.
#include "ops/recurrent.h"

#include "import/aten/promotion.h"
#include "import/aten/sizes.h"
#include "import/aten/table.h"
#include "ops/activations.h"
#include "ops/math.h"
#include "ops/views.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

using ops::RecurrentCell;
using Kind = RecurrentCell::Kind;
using Activation = Value (*)(Value);

Value widened(const Call& c, Value x, int rank) {
  if (!x) return x;
  require(x.dtype() == c.tensor(0).dtype() && is_float(x.dtype()) && x.rank() == rank,
          "an operand is {}, where it needs rank {} and the input's float dtype", to_string(x.type()), rank);
  return ops::widen(x);
}

/// `weights` holds the input weights, the hidden weights, and optionally the input bias and the hidden bias.
RecurrentCell cell_of(const Call& c, Kind kind, Activation activation, Values weights) {
  weights.resize(4);
  RecurrentCell cell{.kind = kind,
                     .input_weights = widened(c, weights[0], 2),
                     .hidden_weights = widened(c, weights[1], 2),
                     .input_bias = widened(c, weights[2], 1),
                     .hidden_bias = widened(c, weights[3], 1),
                     .activations = {activation, Activation(tanh), Activation(tanh)},
                     .resets_product = true};
  if (kind == Kind::kGru) cell.blocks = {1, 0, 2};
  if (kind == Kind::kLstm) cell.blocks = {0, 3, 1, 2};
  return cell;
}

Values first_states(const Call& c, Kind kind, int rank) {
  Values states = kind == Kind::kLstm ? c.tensors("hx") : Values{c.tensor("hx")};
  require(states.size() == (kind == Kind::kLstm ? 2 : 1), "it is given {} states", states.size());
  for (Value& state : states) state = widened(c, state, rank);
  require(states[0].size(-1) == states.back().size(-1), "it projects its state, which is not compiled");
  return states;
}

Values rounded(const Call& c, Values results) {
  for (Value& result : results) result = cast(result, c.tensor(0).dtype());
  return results;
}

template <Kind kKind, Activation kActivation>
Values step(const Call& c) {
  const Value x = widened(c, c.tensor(0), 2);
  Values states = first_states(c, kKind, 2);
  for (Value& state : states) state = conform(state, {x.size(0), state.size(1)});
  const Values weights{c.tensor("w_ih"), c.tensor("w_hh"), c.optional_tensor("b_ih"), c.optional_tensor("b_hh")};
  return rounded(
      c, ops::run_recurrent(cell_of(c, kKind, kActivation, weights), ops::unsqueeze(x, 0), states, {}, false).states);
}

/// Returns the last layer's outputs, and the last states of each layer and direction.
template <Kind kKind, Activation kActivation>
Values layers(const Call& c) {
  require(!c.flag("train") || c.equals("dropout", 0), "it drops elements at random; call eval() on the model first");
  const auto time_first = [&](Value x) { return c.flag("batch_first") ? transpose(x, 0, 1) : x; };
  const Values states = first_states(c, kKind, 3);
  const Values weights = c.tensors("params");
  const int64_t directions = c.flag("bidirectional") ? 2 : 1;
  const int64_t each = c.flag("has_biases") ? 4 : 2;
  const Dim cells = c.size("num_layers") * directions;
  require(cells * each == std::ssize(weights) && cells == states[0].size(0) && cells == states.back().size(0),
          "its weights or states do not fit its layers");

  Value x = time_first(widened(c, c.tensor(0), 3));
  Values outputs;
  std::vector<Values> last(states.size());
  for (int64_t i = 0; i < cells.constant(); ++i) {
    Values own;
    for (const Value& state : states)
      own.push_back(conform(ops::squeeze(slice(state, 0, i, 1), {0}), {x.size(1), state.size(2)}));
    const RecurrentCell cell =
        cell_of(c, kKind, kActivation, {weights.begin() + i * each, weights.begin() + (i + 1) * each});
    const ops::Looped ran = ops::run_recurrent(cell, x, own, {}, i % directions == 1);
    for (size_t state = 0; state < last.size(); ++state) last[state].push_back(ops::unsqueeze(ran.states[state], 0));
    outputs.push_back(ran.stacks[0]);
    if (std::ssize(outputs) == directions) x = concat(std::exchange(outputs, {}), 2);
  }
  Values results{time_first(x)};
  for (const Values& state : last) results.push_back(concat(state, 0));
  return rounded(c, results);
}

/// One direction of one LSTM layer. The last result is oneDNN's workspace for its backward pass, and is left empty.
Values onednn_layer(const Call& c) {
  const Value x = widened(c, c.tensor(0), 3);
  require(c.integer("mode") == 2 && c.sizes("batch_sizes").empty(), "it is no LSTM, or has packed sequences");
  Values weights{c.tensor(1), c.tensor(2)};
  if (c.flag("has_biases")) weights.insert(weights.end(), {c.tensor(3), c.tensor(4)});
  const auto state = [&](Key key) { return reshape(ops::widen(c.tensor(key)), {x.size(1), c.size("hidden_size")}); };
  const ops::Looped ran = ops::run_recurrent(cell_of(c, Kind::kLstm, ops::sigmoid, weights), x,
                                             {state("hx_"), state("cx_")}, {}, c.flag("reverse"));
  Values results = rounded(c, {ran.stacks[0], reshape(ran.states[0], c.tensor("hx_").shape()),
                               reshape(ran.states[1], c.tensor("cx_").shape())});
  results.emplace_back();
  return results;
}

constexpr std::string_view kStep = "input, hx, w_ih, w_hh, b_ih=None, b_hh=None";
constexpr std::string_view kLayers =
    "input, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first";

constexpr Entry kEntries[] = {
    {"lstm_cell", kStep, step<Kind::kLstm, ops::sigmoid>},
    {"gru_cell", kStep, step<Kind::kGru, ops::sigmoid>},
    {"rnn_tanh_cell", kStep, step<Kind::kPlain, tanh>},
    {"rnn_relu_cell", kStep, step<Kind::kPlain, ops::relu>},
    {"lstm.input", kLayers, layers<Kind::kLstm, ops::sigmoid>},
    {"mkldnn_rnn_layer",
     "input, weight0, weight1, weight2, weight3, hx_, cx_, reverse, batch_sizes, mode, hidden_size, num_layers, "
     "has_biases, bidirectional, batch_first, train",
     onednn_layer},
    {"gru.input", kLayers, layers<Kind::kGru, ops::sigmoid>},
    {"rnn_tanh.input", kLayers, layers<Kind::kPlain, tanh>},
    {"rnn_relu.input", kLayers, layers<Kind::kPlain, ops::relu>},
};

}  // namespace

std::span<const Entry> recurrent_entries() { return kEntries; }

}  // namespace fusee::aten
