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

}  // namespace
}  // namespace fusee::test
