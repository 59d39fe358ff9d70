// RNN, GRU and LSTM.
#include "ops/recurrent.h"

#include "import/onnx/table.h"
#include "ops/activations.h"

namespace fusee::onnx {
namespace {

using namespace ops;
using Activation = std::function<Value(Value)>;
using Kind = RecurrentCell::Kind;

/// The activations of all directions. The lists of alphas and betas have entries only for the functions that take one.
std::vector<Activation> activations_of(const Call& c, std::vector<std::string_view> names, int64_t directions) {
  const size_t needed = names.size() * directions;
  for (size_t i = 0; names.size() < needed; ++i) names.push_back(std::string_view(names[i]));
  if (const Attribute* given = c.attribute("activations"); given && !given->texts.empty()) names = given->texts;
  const auto reader = [&](const char* name) {
    return [name, given = c.attribute(name), next = size_t{0}](std::optional<double> otherwise) mutable {
      if (given && next < given->reals.size()) return given->reals[next++];
      if (!otherwise) fail<Unsupported>("its attribute {} has too few values", name);
      return *otherwise;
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
    if (name == "ScaledTanh") return [a = alpha({}), b = beta({})](Value x) { return tanh(x * b) * a; };
    if (name == "HardSigmoid")
      return [a = alpha(0.2F), b = beta(0.5)](Value x) { return minimum(maximum(x * a + b, 0), 1); };
    fail<Unsupported>("there is no activation '{}'", name);
  };
  std::vector<Activation> functions;
  for (const std::string_view name : names) functions.push_back(function_of(name));
  return functions;
}

Value of_direction(Value x, int64_t direction) { return squeeze(slice(x, 0, direction, 1), {0}); }

/// For DynamicQuantizeLSTM: x, quantised to 8 bits as a whole, times the weights in input 1 or 2.
Value quantized_product(const Call& c, Value x, size_t weights, int64_t direction) {
  const size_t scale = weights == 1 ? 8 : 10;
  const auto own = [&](size_t i) { return of_direction(c.ranked(i, 1, 3), direction); };
  const Results codes = dynamic_quantize(x);
  const Value sums = multiply_codes(c, codes[0].value, transpose(own(weights), 0, 1), codes[2].value, own(scale + 1));
  return cast(sums, x.dtype()) * (codes[1].value * own(scale));
}

/// `names` are the default activations of one direction.
RecurrentCell cell_of(const Call& c, Kind kind, const std::vector<std::string_view>& names, int64_t direction,
                      int64_t directions) {
  const Dim& hidden = c.ranked(2, 3, 3).size(2);
  const Dim rows = hidden * (kind == Kind::kLstm ? 4 : kind == Kind::kGru ? 3 : 1);
  RecurrentCell cell{.kind = kind,
                     .input_weights = of_direction(c.with_size(c.ranked(1, 3, 3), 1, rows), direction),
                     .hidden_weights = of_direction(c.with_size(c[2], 1, rows), direction),
                     .resets_product = c.flag("linear_before_reset"),
                     .couples_gates = c.flag("input_forget")};
  if (c.has(3)) {
    cell.input_bias = slice(of_direction(c.ranked(3, 2, 2), direction), 0, 0, rows);
    cell.hidden_bias = slice(of_direction(c[3], direction), 0, rows, rows);
  }
  if (c.has(7)) cell.peepholes = of_direction(c.ranked(7, 2, 2), direction);
  if (c.op() == "DynamicQuantizeLSTM")
    cell.multiply = [&c, direction](Value x, bool is_hidden) {
      return quantized_product(c, x, is_hidden ? 2 : 1, direction);
    };
  c.attribute("hidden_size");  // The weights say it too.
  const std::vector<Activation> all = activations_of(c, names, directions);
  for (size_t i = 0; i < names.size(); ++i) {
    Activation& activation = cell.activations.emplace_back(all.at(names.size() * direction + i));
    // An LSTM's cell is not clipped.
    if (i == 2 || !c.attribute("clip")) continue;
    require<Unsupported>(c.real("clip") > 0, "its attribute clip is not positive");
    activation = [plain = activation, limit = c.real("clip")](Value x) {
      return plain(minimum(maximum(x, -limit), limit));
    };
  }
  return cell;
}

Results recurrent(const Call& c, Kind kind, const std::vector<std::string_view>& activations) {
  const std::string_view way = c.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = way == "bidirectional" ? 2 : 1;
  const auto time_first = [&](Value x) { return c.flag("layout") ? transpose(x, 0, 1) : x; };
  const Value x = c.with_size(time_first(c.ranked(0, 3, 3)), 2, c.ranked(1, 3, 3).size(2));
  const Value lengths = c.has(4) ? checked_index(c.with_size(c.ranked(4, 1, 1), 0, x.size(1)), x.size(0) + 1) : Value();
  // As in ONNX Runtime, an empty sequence ends in zeros, and not in its initial states.
  const Value empty = equal(lengths ? along(lengths, 0, 2) : c.size(x.size(0)), 0);

  std::vector<std::vector<Value>> results(kind == Kind::kLstm ? 3 : 2);
  for (int64_t direction = 0; direction < directions; ++direction) {
    const RecurrentCell cell = cell_of(c, kind, activations, direction, directions);
    const Dim& hidden = c[2].size(2);
    Values states;
    for (size_t i = 5; i < 4 + results.size(); ++i) {
      const Value given = c.has(i) ? of_direction(time_first(c.ranked(i, 3, 3)), direction) : Value();
      states.push_back(given ? c.with_size(c.with_size(given, 0, x.size(1)), 1, hidden)
                             : broadcast_to(c.number(x.dtype(), 0), {x.size(1), hidden}));
    }
    const Looped looped = run_recurrent(cell, x, states, lengths, way == "reverse" || direction == 1);
    results[0].push_back(looped.stacks[0]);
    for (size_t i = 0; i < states.size(); ++i) results[i + 1].push_back(select(empty, 0, looped.states[i]));
  }
  Results joined{c.flag("layout") ? move_axes(stack(results[0], 1), 2, 0) : stack(results[0], 1)};
  for (size_t i = 1; i < results.size(); ++i) joined.emplace_back(time_first(stack(results[i], 0)));
  return joined;
}

}  // namespace

Entries recurrent_entries() {
  return {
      {"RNN", kWide, [](Call& c) { return recurrent(c, Kind::kPlain, {"Tanh"}); }},
      {"GRU", kWide, [](Call& c) { return recurrent(c, Kind::kGru, {"Sigmoid", "Tanh"}); }},
      {"LSTM", kWide, [](Call& c) { return recurrent(c, Kind::kLstm, {"Sigmoid", "Tanh", "Tanh"}); }},
      {"com.microsoft.DynamicQuantizeLSTM", kPlain,
       [](Call& c) {
         for (const size_t i : {1, 2}) c.items().at(i) = transpose(c.ranked(i, 3, 3), 1, 2);
         return recurrent(c, Kind::kLstm, {"Sigmoid", "Tanh", "Tanh"});
       }},
  };
}

}  // namespace fusee::onnx
