#include "testing/random_graph.h"

#include <gtest/gtest.h>

#include <cmath>

#include "graph/scalar.h"
#include "graph/text.h"
#include "support/error.h"
#include "testing/generator.h"
#include "testing/tensors.h"

namespace fusee::test {
namespace {

Tensor follow(const InputRule& rule, const Type& type, std::span<const int64_t> sizes, Random& random) {
  Tensor tensor = random_tensor(type.dtype, evaluate(type.shape, sizes), random);
  const std::vector<Scalar> awkward = awkward_values(type.dtype);
  const int64_t least = rule.least.evaluate(sizes);
  const int64_t end = rule.end.evaluate(sizes);
  for (int64_t i = 0, count = tensor.numel(); i < count; ++i) {
    const auto set = [&](Scalar value) { store_scalar(tensor.bytes.data(), type.dtype, i, value); };
    if (rule.kind == InputRule::Kind::kWhole) set(random.between(-4, 4));
    if (rule.kind == InputRule::Kind::kIndex) set(random.between(least, end - 1));
    if (rule.kind == InputRule::Kind::kAwkward && random.chance(0.3)) set(random.pick(awkward));
  }
  return tensor;
}

}  // namespace

RandomGraph RandomGraph::make(uint64_t seed, bool symbolic) {
  RandomGraph graph{.seed = seed};
  Random random(2 * seed + (symbolic ? 1 : 0));
  std::vector<Symbol> symbols;
  if (symbolic) symbols = {{"n", random.between(2, kLargestSymbol)}, {"m", random.between(2, kLargestSymbol)}};
  // One graph in six is large enough for threads to pay.
  const int64_t most_elements = random.chance(1.0 / 6) ? 200'000 : 6'000;
  Generator generator(graph, random, std::move(symbols), most_elements);
  for (const Bounded& output : generator.generate("main", random.between(2, 12)))
    graph.tolerances.push_back(output.error);
  return graph;
}

std::vector<Tensor> RandomGraph::inputs(std::span<const int64_t> sizes) const {
  Random random(seed);
  const Graph& graph = module.main();
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < rules.size(); ++i)
    tensors.push_back(follow(rules[i], graph[graph.parameters[i]].type, sizes, random));
  return tensors;
}

void RandomGraph::expect_agreement(std::span<const Tensor> actual, std::span<const Tensor> interpreted) const {
  ASSERT_EQ(actual.size(), tolerances.size());
  for (size_t i = 0; i < tolerances.size(); ++i) {
    SCOPED_TRACE(fmt::format("{}, with a tolerance of {:g}", module.main().outputs[i].name, tolerances[i]));
    if (tolerances[i] == 0) {
      expect_same_bits(actual[i], interpreted[i]);
    } else {
      expect_close(actual[i], interpreted[i], tolerances[i]);
    }
  }
}

std::string RandomGraph::describe() const { return fmt::format("FUSEE_TEST_SEEDS={}\n{}", seed, to_text(module)); }

std::vector<Scalar> awkward_values(DType dtype) {
  std::vector<Scalar> values;
  if (is_float(dtype)) {
    for (const double magnitude : {0.0, 0.5, 1.0, 2.5, 3.5, 300.7, 65504.0, 65520.0, 0x1p31, 5e9, 0x1p63, 3e38, 1e300,
                                   6e-8, 1e-40, 1e-310, kUnbounded}) {
      values.insert(values.end(), {magnitude, -magnitude});
    }
    values.emplace_back(std::nan(""));
  } else {
    for (const int64_t small : {0, 1, -1, 2, -3, 7, 8, 15, 16, 31, 32, 63, 64, 255, 16'777'217})
      values.emplace_back(small);
    values.insert(values.end(), {identity(ReduceKind::kMin, dtype), identity(ReduceKind::kMax, dtype)});
  }
  for (Scalar& value : values) value = convert(value, dtype);
  return values;
}

}  // namespace fusee::test
