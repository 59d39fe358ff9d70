#include "passes/expect.h"

namespace fusee::test {
namespace {

std::string scaled_conv(std::string_view weights, std::string_view strides, std::string_view outputs) {
  return fmt::format(R"(symbol n = 2; x = parameter f32[n, 4, 3]; w = parameter f32[1, 3, 4] {}
    b = parameter f32[4] frozen; s = parameter f32[4] frozen
    c = conv x, w window=[1]
    bias = view b shape=[n, 4, 4] strides=[0, 0, 1]; biased = add c, bias
    scale = view s shape=[n, 4, 4] strides={}; y = mul biased, scale; output {})",
                     weights, strides, outputs);
}

TEST(FoldBatchNorm, ScalesTheWeightsAndTheBias) {
  const Graph graph = after(fold_batch_norm, scaled_conv("frozen", "[0, 0, 1]", "y"), 1e-6);
  EXPECT_EQ(ops_of(split_frozen(graph).run), "conv view add");
}

TEST(FoldBatchNorm, LeavesWhatItCannotFold) {
  expect_unchanged(fold_batch_norm, scaled_conv("", "[0, 0, 1]", "y"));
  expect_unchanged(fold_batch_norm, scaled_conv("frozen", "[0, 1, 0]", "y"));
  expect_unchanged(fold_batch_norm, scaled_conv("frozen", "[0, 0, 1]", "y, c"));
}

constexpr std::string_view kMixed = R"(symbol n = 3; x = parameter f32[n, 4]; w = parameter f32[4] frozen
  e = exp w; wide = view e shape=[n, 4] strides=[0, 1]; y = add x, wide; output y, w)";

TEST(SplitFrozen, PreparesWhatDependsOnWeightsAlone) {
  const FrozenSplit split = split_frozen(graph_of(kMixed));
  EXPECT_EQ(ops_of(split.prepare), "exp");
  EXPECT_EQ(ops_of(split.run), "view add");

  const std::vector<int64_t> sizes{3};
  std::vector<Tensor> inputs = random_inputs(graph_of(kMixed), 0, sizes);
  const std::vector<Tensor> expected = interpret(graph_of(kMixed), inputs, sizes);
  inputs.push_back(interpret(split.prepare, inputs, sizes).at(0));
  expect_same_bits(interpret(split.run, inputs, sizes), expected);
}

TEST(SplitFrozen, PreparesNothingAfterAThaw) {
  EXPECT_TRUE(split_frozen(thaw(graph_of(kMixed))).prepare.outputs.empty());
}

TEST(SplitFrozen, PreparesNothingThatDependsOnASize) {
  EXPECT_TRUE(split_frozen(graph_of(R"(symbol n = 1; w = parameter f32[9] frozen
    part = view w shape=[4] strides=[1] offset=n; y = exp part; output y)"))
                  .prepare.outputs.empty());
}

}  // namespace
}  // namespace fusee::test
