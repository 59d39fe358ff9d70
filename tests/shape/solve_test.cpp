#include "shape/solve.h"

#include "testing/graphs.h"

namespace fusee::test {
namespace {

const Dim kN = Dim::symbol(0);
const Dim kM = Dim::symbol(1);

std::string solve(const std::vector<GivenShape>& given) {
  const std::vector<Symbol> symbols{{"n", 5}, {"m", 8}};
  return describe(symbols, solve_sizes(symbols, given));
}

TEST(Sizes, ComeFromShapesAndElseFromHints) {
  EXPECT_EQ(solve({}), "n = 5 (from its hint), m = 8 (from its hint)");
  EXPECT_EQ(solve({{"x", {2, kM}, {2, 0}}}), "n = 5 (from its hint), m = 0 (from x)");
  EXPECT_EQ(solve({{"y", {kN * kM}, {12}}, {"x", {kN}, {3}}}), "n = 3 (from x), m = 4 (from y)");
  EXPECT_EQ(solve({{"x", {kN + kM}, {12}}}), "n = 5 (from its hint), m = 7 (from x)");
}

TEST(Sizes, AreSolvedFromExpressions) {
  EXPECT_EQ(solve({{"x", {2 * kN + 1, 10 - kM}, {7, 4}}}), "n = 3 (from x), m = 6 (from x)");
  EXPECT_EQ(solve({{"x", {kN * kN * kN, floor_div(kM, 2)}, {1000, 4}}}), "n = 10 (from x), m = 8 (from x)");
  EXPECT_EQ(solve({{"x", {floor_div(kN, 2)}, {3}}, {"y", {kN}, {7}}}), "n = 7 (from y), m = 8 (from its hint)");
}

TEST(Sizes, AMismatchNamesTheInput) {
  EXPECT_THAT([] { solve({{"x", {kN, 2}, {3}}}); }, throws("the input x must have the shape [n, 2], not [3]"));
  EXPECT_THAT([] { solve({{"x", {kN, 2}, {3, 3}}}); }, throws("the input x must have the shape [n, 2], not [3, 3]"));
  EXPECT_THAT([] { solve({{"x", {2 * kN}, {3}}}); }, throws("the input x must have the shape [2*n], not [3]"));
  EXPECT_THAT([] { solve({{"x", {kN}, {3}}, {"y", {kN}, {4}}}); },
              throws("the input y must have the shape [n], not [4]; the sizes tried were n = 3 (from x)"));
}

}  // namespace
}  // namespace fusee::test
