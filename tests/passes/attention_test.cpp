#include <gmock/gmock.h>

#include "passes/expect.h"

namespace fusee::test {
namespace {

/// `between` makes the logits x from the product s. `rest` names the outputs.
std::string spelled(std::string_view between, std::string_view rest = "output y", int axis = 2) {
  return fmt::format(R"(
    q = parameter f32[2, 4, 3]; k = parameter f32[2, 3, 4]; v = parameter f32[2, 4, 5]; m = parameter f32[2, 4, 4]
    s = matmul q, k
    {0}
    top = reduce x kind=max axes=[{2}]
    tops = view top shape=[2, 4, 4] strides={3}
    shifted = sub x, tops
    e = exp shifted
    total = reduce e kind=sum axes=[{2}]
    one = constant f32 1
    ones = view one shape={4} strides=[0, 0, 0]
    inverse = div ones, total
    inverses = view inverse shape=[2, 4, 4] strides={3}
    p = mul e, inverses
    y = matmul p, v
    {1})",
                     between, rest, axis, axis == 2 ? "[4, 1, 0]" : "[4, 0, 1]", axis == 2 ? "[2, 4, 1]" : "[2, 1, 4]");
}

TEST(RecogniseAttention, ReplacesBothProductsAndTheSoftmax) {
  const Graph graph = after(recognise_attention, spelled("x = add s, m"), 1e-5);
  EXPECT_EQ(ops_of(graph), "view view view view attention view");
}

TEST(RecogniseAttention, DropsOnlyARoundingThatMayBeSkipped) {
  expect_unchanged(recognise_attention, spelled("h = cast s to=f16; x = cast h to=f32"));
  const Graph graph = after(recognise_attention, spelled("h = cast s to=f16 skippable; x = cast h to=f32"), 1e-2);
  EXPECT_THAT(ops_of(graph), testing::HasSubstr("attention"));
}

TEST(RecogniseAttention, LeavesScoresThatSomethingElseNeeds) {
  expect_unchanged(recognise_attention, spelled("x = add s, m", "output y; output p"));
  expect_unchanged(recognise_attention, spelled("t = tanh s; x = add s, t"));
}

TEST(RecogniseAttention, LeavesASoftmaxAlongAnotherAxis) {
  expect_unchanged(recognise_attention, spelled("x = add s, m", "output y", 1));
}

}  // namespace
}  // namespace fusee::test
