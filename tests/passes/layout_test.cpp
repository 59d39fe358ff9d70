#include "passes/expect.h"

namespace fusee::test {
namespace {

TEST(Layout, KeepsChannelsLastBetweenConvolutions) {
  const Graph graph = after(choose_layout, R"(
    x = parameter f32[1, 5, 3]; w = parameter f32[1, 3, 3]
    a = conv x, w window=[1]
    first = view a shape=[1, 3, 5] strides=[0, 1, 3]
    b = abs first
    zero = constant f32 0
    c = pad b, zero before=[0, 0, 1] after=[0, 0, 0]
    last = view c shape=[1, 6, 3] strides=[0, 1, 6]
    y = conv last, w window=[1]; output y)");
  EXPECT_EQ(ops_of(graph), "conv abs constant pad conv");
}

TEST(Layout, KeepsChannelsLastWhereASizeIsASmallPartOfASymbol) {
  for (const char* width : {"floordiv(n, 16)", "floordiv(n + 31, 32)", "floordiv(n, 320)", "n - 13"}) {
    const Graph graph = after(choose_layout, fmt::format(R"(symbol n = 700
      x = parameter f32[1, 2, {0}, 3]; w = parameter f32[1, 1, 3, 3]
      a = conv x, w window=[1, 1]
      first = view a shape=[1, 3, 2, {0}] strides=[0, 1, 3*({0}), 3]
      b = abs first
      last = view b shape=[1, 2, {0}, 3] strides=[0, {0}, 1, 2*({0})]
      y = conv last, w window=[1, 1]; output y)",
                                                         width));
    EXPECT_EQ(ops_of(graph), "conv abs conv") << width;
  }
}

TEST(Layout, MovesTheAxesOfReductionsScansAndConcats) {
  const std::string transposed = "x = parameter f32[2, 3]; t = view x shape=[3, 2] strides=[1, 3];";
  const Graph reduced = after(choose_layout, transposed + "y = reduce t kind=max axes=[0]; output y");
  EXPECT_EQ(first(reduced, "reduce").as<op::Reduce>()->axes, std::vector{1});
  const Graph scanned = after(choose_layout, transposed + "y = scan t kind=sum axis=1; output y");
  EXPECT_EQ(first(scanned, "scan").as<op::Scan>()->axis, 0);
  const Graph joined = after(choose_layout, transposed + "y = concat t, t axis=1; output y");
  EXPECT_EQ(first(joined, "concat").as<op::Concat>()->axis, 0);
}

TEST(Layout, KeepsChannelsLastThroughAGather) {
  const Graph graph = after(choose_layout, R"(x = parameter f32[5, 4, 9]; t = view x shape=[4, 9, 5] strides=[9, 1, 36]
                                              i = iota size=2; y = gather t, i; output y)");
  EXPECT_EQ(first(graph, "gather").type.shape, (Shape{2, 5, 9}));
}

TEST(Layout, FollowsTheOperandThatIsNotBroadcast) {
  expect_unchanged(choose_layout, R"(b = parameter f32[3, 2]; x = parameter f32[4, 2, 3]
                                     t = view b shape=[4, 2, 3] strides=[0, 1, 2]; y = add t, x; output y)");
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

}  // namespace
}  // namespace fusee::test
