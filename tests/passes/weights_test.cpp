#include "passes/expect.h"

namespace fusee::test {
namespace {

TEST(ShapeContractions, FoldsTheBatchIntoTheRowsForSharedWeights) {
  const Graph graph = after(shape_contractions, R"(symbol n = 2; x = parameter f32[n, 3, 4]; w = parameter f32[4, 5]
    shared = view w shape=[n, 4, 5] strides=[0, 5, 1]; y = matmul x, shared; output y)");
  EXPECT_EQ(first(graph, "matmul").type.shape, (Shape{3 * Dim::symbol(0), 5}));
}

TEST(ShapeContractions, MakesMatrixVectorProductsReductions) {
  const auto is_reduction = [](const std::string& text) {
    return ops_of(after(shape_contractions, text + "; y = matmul a, b; output y", 1e-6)).find("matmul") ==
           std::string::npos;
  };
  EXPECT_TRUE(is_reduction("a = parameter f32[7, 9]; b = parameter f32[9, 1]"));
  EXPECT_TRUE(is_reduction("a = parameter f32[1, 9]; w = parameter f32[7, 9]; b = view w shape=[9, 7] strides=[1, 9]"));
  EXPECT_FALSE(is_reduction("a = parameter f32[1, 9]; b = parameter f32[9, 7]"));
}

TEST(ShapeContractions, SplitsAVeryLongSum) {
  const Graph graph = after(
      shape_contractions, "a = parameter f32[2, 20000]; b = parameter f32[20000, 3]; y = matmul a, b; output y", 1e-5);
  EXPECT_EQ(first(graph, "matmul").type.shape, (Shape{4, 2, 3}));
}

std::string padded_conv(std::string_view fill) {
  return fmt::format(R"(x = parameter f32[1, 5, 16]; w = parameter f32[3, 16, 2]; fill = constant f32 {}
    p = pad x, fill before=[0, 2, 0] after=[0, 1, 0]; y = conv p, w window=[3] before=[1]; output y)",
                     fill);
}

TEST(ShapeContractions, AbsorbsOnlyPaddingThatIsZero) {
  const Graph graph = after(shape_contractions, padded_conv("0"));
  EXPECT_EQ(ops_of(graph), "conv");
  EXPECT_EQ(first(graph, "conv").as<op::Conv>()->window[0].before, 3);
  expect_unchanged(shape_contractions, padded_conv("1"));
}

TEST(ShapeContractions, KeepsZerosInMemoryApartFromPaddingThatIsSkipped) {
  expect_unchanged(shape_contractions, R"(x = parameter f32[1, 5, 3]; w = parameter f32[3, 3, 2]; fill = constant f32 0
    p = pad x, fill before=[0, 2, 0] after=[0, 1, 0]; y = conv p, w window=[3] before=[1] skips_padding; output y)");
}

TEST(ShapeContractions, PadsAnInputWithFewChannelsInMemory) {
  EXPECT_EQ(ops_of(after(shape_contractions, R"(x = parameter f32[1, 5, 3]; w = parameter f32[3, 3, 2]
                                                y = conv x, w window=[3] before=[1] after=[1]; output y)")),
            "view constant pad view conv");
}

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

TEST(PackWeights, PutsFrozenWeightsInPanels) {
  const Graph product =
      after(pack_weights, "a = parameter f32[2, 5]; b = parameter f32[5, 19] frozen; y = matmul a, b; output y");
  EXPECT_EQ(first(product, "copy").type.shape, (Shape{2, 5, 16}));
  const Graph grouped = after(pack_weights, R"(x = parameter f64[1, 4, 6]; w = parameter f64[2, 3, 18] frozen
                                               y = conv x, w window=[2] groups=2; output y)");
  EXPECT_EQ(first(grouped, "copy").type.shape, (Shape{2, 2, 6, 8}));
}

TEST(PackWeights, ChoosesWinogradsPatchesFromTheShapeAlone) {
  const auto side = [](int pixels, int channels, std::string_view attributes = "") {
    const std::string text = fmt::format(R"(x = parameter f32[1, {0}, {0}, {1}]; w = parameter f32[3, 3, {1}, 32] frozen
        y = conv x, w window=[3, 3] before=[1, 1] after=[1, 1] {2}; output y)",
                                         pixels, channels, attributes);
    return first(after(pack_weights, text, 1e-4), "conv").as<op::Conv>()->winograd;
  };
  EXPECT_EQ(side(14, 32), 4);
  EXPECT_EQ(side(7, 32), 2);
  EXPECT_EQ(side(3, 32), 0);
  EXPECT_EQ(side(14, 31), 0);
  EXPECT_EQ(side(14, 32, "strides=[2, 2]"), 0);
  EXPECT_EQ(side(14, 32, "dilations=[1, 2]"), 0);
}

TEST(PackWeights, TransformsAFilterSoThatItNeedsNoTapsForFiniteValues) {
  const Graph direct = graph_of(R"(x = parameter f32[1, 14, 14, 32]; w = parameter f32[3, 3, 32, 32] frozen
                                   y = conv x, w window=[3, 3]; output y)");
  Graph packed = pack_weights(direct);
  std::vector<NodeId>& operands = packed.nodes[packed.outputs[0].node].operands;
  ASSERT_EQ(operands.size(), 3);
  operands.pop_back();
  const std::vector<Tensor> inputs = random_inputs(direct);
  expect_close(interpret(packed, inputs), interpret(direct, inputs), 1e-4);
}

TEST(PackWeights, LeavesWeightsThatMayChange) {
  expect_unchanged(pack_weights, "a = parameter f32[2, 5] frozen; b = parameter f32[5, 19]; y = matmul a, b; output y");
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
