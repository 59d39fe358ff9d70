#include "cpu/passes.h"

#include "passes/expect.h"

namespace fusee::cpu {
namespace {

using namespace test;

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
            "constant view pad view conv");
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
  expect_close(interpret(unpack_weights(packed), inputs), interpret(direct, inputs), 1e-4);
}

TEST(PackWeights, LeavesWeightsThatMayChange) {
  expect_unchanged(pack_weights, "a = parameter f32[2, 5] frozen; b = parameter f32[5, 19]; y = matmul a, b; output y");
}

std::vector<Shape> reduced_shapes(const std::string& shape, const std::string& axes) {
  const Graph graph = after(
      order_sums,
      fmt::format("symbol n = 9000; x = parameter f32{}; y = reduce x kind=sum axes={}; output y", shape, axes), 1e-4);
  std::vector<Shape> shapes;
  for (const Node& node : graph.nodes) {
    if (node.is<op::Reduce>()) shapes.push_back(graph[node.operands[0]].type.shape);
  }
  return shapes;
}

TEST(OrderSums, GoesDownALargeMatrixByBands) {
  EXPECT_EQ(reduced_shapes("[392, 400]", "[0]"), (std::vector<Shape>{{28, 14, 400}, {1, 28, 400}}));
  EXPECT_EQ(reduced_shapes("[392, 40]", "[0]"), (std::vector<Shape>{{1, 392, 40}}));
}

TEST(OrderSums, StoresNoBandsOfWhatIsNeverInMemory) {
  const Graph graph = order_sums(graph_of(R"(x = parameter f32[392]; y = parameter f32[400]
    a = view x shape=[392, 400] strides=[1, 0]; b = view y shape=[392, 400] strides=[0, 1]; d = sub a, b
    z = reduce d kind=sum axes=[0]; output z)"));
  EXPECT_EQ(numel(first(graph, "reduce").type.shape), 400);
}

TEST(OrderSums, MergesNeighbouringAxes) {
  EXPECT_EQ(reduced_shapes("[2, 3, 4, 5]", "[1, 2]"), (std::vector<Shape>{{2, 12, 5}}));
}

TEST(OrderSums, ChainsSeparateAxesFromTheInnermost) {
  EXPECT_EQ(reduced_shapes("[2, 3, 4]", "[0, 2]"), (std::vector<Shape>{{6, 4, 1}, {1, 2, 3}}));
}

TEST(OrderSums, CutsALongSumIntoPiecesForThreads) {
  EXPECT_EQ(reduced_shapes("[40963]", "[0]"), (std::vector<Shape>{{10, 4096, 1}, {1, 10, 1}, {1, 3, 1}}));
  EXPECT_EQ(reduced_shapes("[n]", "[0]").size(), 3);
  EXPECT_EQ(reduced_shapes("[4, n]", "[1]").size(), 1);
}

TEST(OrderSums, TheSumOfOneNegativeZeroIsPositive) {
  const Graph graph = order_sums(graph_of("x = parameter f32[1]; y = reduce x kind=sum axes=[0]; output y"));
  expect_same_bits(interpret(graph, std::vector{tensor(DType::kF32, {1}, {-0.0})})[0], tensor(DType::kF32, {1}, {0.0}));
}

TEST(UnpackWeights, GivesWhatPlainWeightsDo) {
  // Both have 2 matrices of 6 rows and 20 columns, which take 2 panels each.
  const Graph graph = graph_of(R"(
    zero = constant f32 0
    a = parameter f32[2, 3, 6]
    b = parameter f32[2, 6, 20]
    wide = pad b, zero before=[0, 0, 0] after=[0, 0, 12]
    packed = view wide shape=[2, 2, 6, 16] strides=[192, 16, 32, 1]
    plain_product = matmul a, b
    packed_product = matmul a, packed packed_columns=20
    by_group = view b shape=[2, 3, 2, 20] strides=[60, 20, 120, 1]
    w = view by_group shape=[2, 3, 40] strides=[120, 40, 1]
    plain_conv = conv a, w window=[2] groups=2 before=[1]
    packed_conv = conv a, packed window=[2] groups=2 before=[1] packed_columns=20
    output plain_product, packed_product, plain_conv, packed_conv)");
  const std::vector<Tensor> outputs = interpret(unpack_weights(graph), random_inputs(graph));
  expect_same_bits(outputs[1], outputs[0]);
  expect_same_bits(outputs[3], outputs[2]);
}

TEST(UnpackWeights, UndoesThePackingOfNarrowOperands) {
  after(pack_weights, "a = parameter u8[3, 8]; b = parameter i8[8, 19] frozen; y = matmul a, b; output y");
  after(pack_weights, "a = parameter bf16[3, 6]; b = parameter bf16[6, 35] frozen; y = matmul a, b; output y");
}

TEST(PackWeights, AConvolutionOfWidenedBf16TakesItNarrow) {
  const auto operand_dtype = [](int channels) {
    const std::string text = fmt::format(R"(a = parameter bf16[1, 9, {0}]; b = parameter bf16[3, {0}, 5]
      x = cast a to=f32; w = cast b to=f32; y = conv x, w window=[3] before=[1]; output y)",
                                         channels);
    const Graph graph = after(pack_weights, text);
    return graph[first(graph, "conv").operands[0]].type.dtype;
  };
  EXPECT_EQ(operand_dtype(6), DType::kBF16);
  EXPECT_EQ(operand_dtype(7), DType::kF32);
}

TEST(UnpackWeights, RefusesAnOperandThatHasAnotherLayout) {
  const auto refusal = [](std::string_view weights, std::string_view op) {
    const Graph graph = graph_of(fmt::format(
        "x = parameter f32[1, 4, 4, 6]; a = parameter f32[3, 6]; w = parameter f32{}; y = {}; output y", weights, op));
    try {
      unpack_weights(graph);
    } catch (const Error& error) {
      return std::string(error.what());
    }
    return std::string();
  };
  using ::testing::HasSubstr;
  EXPECT_THAT(refusal("[1, 6, 16]", "matmul a, w packed_columns=20"), HasSubstr("do not hold 20 columns"));
  EXPECT_THAT(refusal("[3, 6, 8]", "matmul a, w packed_columns=20"), HasSubstr("do not hold 20 columns"));
  EXPECT_THAT(refusal("[2, 5, 16]", "matmul a, w packed_columns=20"), HasSubstr("an inner size of 6"));
  EXPECT_THAT(refusal("[2, 1, 54, 16]", "conv x, w window=[3, 3] packed_columns=4"), HasSubstr("not in 1 groups"));
  EXPECT_THAT(refusal("[16, 1, 6, 16]", "conv x, w window=[3, 3] packed_columns=4 winograd=4"), HasSubstr("matrices"));
  EXPECT_THAT(refusal("[25, 1, 6, 16]", "conv x, w window=[3, 3] packed_columns=4 winograd=3"), HasSubstr("2 or 4"));
}

}  // namespace
}  // namespace fusee::cpu
