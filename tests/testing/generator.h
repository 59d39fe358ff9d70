#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "testing/bounded.h"
#include "testing/random.h"
#include "testing/random_graph.h"

namespace fusee::test {

/// Builds one function of a RandomGraph. Each step makes a value from earlier ones and from new parameters.
class Generator {
 public:
  Generator(RandomGraph& graph, Random& random, std::vector<Symbol> symbols, int64_t most_elements)
      : graph_(graph), random_(random), builder_(std::move(symbols)), most_elements_(most_elements) {}

  /// Adds the function to the module, and returns what is known of its outputs.
  std::vector<Bounded> generate(const std::string& name, int64_t steps);

 private:
  using Step = Bounded (Generator::*)();

  // Shapes and operands, in generator.cpp.
  Dim any_size();
  /// Of at most `most_elements_ / share` elements.
  Shape any_shape(int rank, int64_t share = 1);
  std::vector<int> any_axes(int rank);
  DType any_dtype();
  DType any_wide_float();
  /// With every symbol at its largest.
  double largest(const Dim& dim) const;
  bool fits(const Shape& shape) const { return largest(numel(shape)) <= static_cast<double>(most_elements_); }

  Bounded parameter(const Type& type, const InputRule& rule, bool frozen);
  Bounded any_parameter(const Type& type);
  /// A parameter of this function, for which its caller passes `argument`.
  Bounded bind(const Bounded& argument);
  /// Mostly a recent value, so that chains grow.
  Bounded any_value(int least_rank = 0);
  /// Of f32 or f64.
  Bounded any_real(int least_rank = 0);
  Bounded operand(const Type& type);
  Bounded exact_operand(const Type& type);
  std::optional<Bounded> earlier_value(const Type& type);
  /// A parameter, seen through a view that permutes or broadcasts it.
  Bounded rearranged_parameter(const Type& type);
  Bounded view(const Bounded& x, op::View view);

  // In generator_steps.cpp.
  Bounded elementwise_step();
  Bounded exact_elementwise(ScalarOp op, const Bounded& x);
  Bounded arithmetic_step();
  Bounded cast_step();
  Bounded iota_step();
  Bounded view_step();
  Bounded reshape_step();
  Bounded pad_step();
  Bounded padded(const Bounded& x, std::vector<Dim> before, std::vector<Dim> after);
  Bounded concat_step();
  Bounded gather_step();
  Bounded reduce_step();
  Bounded scan_step();
  Bounded scatter_step();
  Bounded sort_step();
  Bounded call_step();

  // In generator_layers.cpp.
  Bounded softmax_step();
  Bounded norm_step();
  op::WindowAxis any_window(const Dim& size);
  Bounded pool_step();
  Bounded matmul_step();
  Bounded quantized_product(Bounded x, const Dim& columns);
  Bounded conv_step();
  Bounded contraction(const Op& op, Bounded x, const Shape& weights, const Dim& terms);
  Bounded epilogue(Bounded x);
  Bounded attention_step();
  /// `inputs` are the queries, keys and values, and `mask` may be empty. Weights are off by `weight_error` at most.
  Bounded trained_attention(op::Attention attention, const std::array<Bounded, 3>& inputs, Value mask,
                            double weight_error);

  RandomGraph& graph_;
  Random& random_;
  Builder builder_;
  int64_t most_elements_;
  std::vector<Bounded> values_;
  /// For a function other than the entry point, its caller and what that passes.
  Generator* caller_ = nullptr;
  std::vector<Value> arguments_;
};

}  // namespace fusee::test
