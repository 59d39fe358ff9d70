// Recurrent layers (plain RNN, GRU and LSTM), built as loops.
#pragma once

#include <array>

#include "ops/control.h"

namespace fusee::ops {

/// One direction of a recurrent layer. Its weights hold a block of `hidden` rows for each gate.
struct RecurrentCell {
  enum class Kind : uint8_t {
    kPlain,
    kGru,   ///< Its gates are update, reset and candidate, which lies last.
    kLstm,  ///< Its gates are input, output, forget and candidate.
  };

  Kind kind = Kind::kPlain;
  /// The block of each gate. PyTorch has {1, 0, 2} for a GRU, and {0, 3, 1, 2} for an LSTM.
  std::array<int, 4> blocks = {0, 1, 2, 3};
  Value input_weights;   ///< [gates * hidden, input]
  Value hidden_weights;  ///< [gates * hidden, hidden]
  Value input_bias;      ///< [gates * hidden], or empty.
  Value hidden_bias;     ///< The same.
  /// [3 * hidden], or empty: how much of an LSTM's cell its input, output and forget gates see.
  Value peepholes;
  /// The activations of the gates, of the candidate, and of an LSTM's cell. A plain cell has only the first.
  std::vector<std::function<Value(Value)>> activations;
  /// Whether a GRU resets the product of the state and its weights, as PyTorch does, rather than the state.
  bool resets_product = false;
  /// Whether an LSTM's forget gate is 1 less its input gate.
  bool couples_gates = false;
  /// If set, it stands for the product of a matrix with the transposed input weights, or hidden weights.
  std::function<Value(Value x, bool is_hidden)> multiply;
};

/// Runs the cell along x[time, batch, input]. The states are h, and for an LSTM also c, each [batch, hidden]. The only
/// stack is h at each time step. `lengths` is i64[batch], or empty: past its length, a sequence keeps its states and
/// gives zeros.
Looped run_recurrent(const RecurrentCell& cell, Value x, const Values& states, Value lengths, bool backward);

}  // namespace fusee::ops
