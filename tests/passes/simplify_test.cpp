#include "passes/expect.h"

namespace fusee::test {
namespace {

/// y = OP x, VALUE
std::string with_constant(std::string_view dtype, std::string_view op, std::string_view value) {
  return fmt::format("x = parameter {0}[]; c = constant {0} {2}; y = {1} x, c; output y", dtype, op, value);
}

TEST(Simplify, DropsNeutralOperands) {
  EXPECT_EQ(ops_of(after(simplify, with_constant("f32", "add", "-0.0"))), "");
  EXPECT_EQ(ops_of(after(simplify, with_constant("f32", "sub", "0.0"))), "");
  EXPECT_EQ(ops_of(after(simplify, with_constant("f64", "mul", "1"))), "");
  EXPECT_EQ(ops_of(after(simplify, with_constant("i32", "div", "1"))), "");
  EXPECT_EQ(ops_of(after(simplify, with_constant("i8", "add", "0"))), "");
  EXPECT_EQ(ops_of(after(simplify, with_constant("u8", "and", "255"))), "");
  EXPECT_EQ(ops_of(after(simplify, with_constant("bool", "and", "true"))), "");
  EXPECT_EQ(ops_of(after(simplify, with_constant("bool", "or", "false"))), "");
}

TEST(Simplify, KeepsWhatSpecialValuesNeed) {
  expect_unchanged(simplify, with_constant("f32", "add", "0.0"));   // x may be -0.0
  expect_unchanged(simplify, with_constant("f32", "sub", "-0.0"));  // likewise
  expect_unchanged(simplify, with_constant("f32", "mul", "0.0"));   // x may be infinite
  expect_unchanged(simplify, with_constant("i32", "and", "1"));
  expect_unchanged(simplify, "x = parameter f32[3]; y = sub x, x; output y");
  expect_unchanged(simplify, "x = parameter f32[3]; h = cast x to=f16; y = cast h to=f32; output y");
  expect_unchanged(simplify, "x = parameter f32[3]; y = copy x; output y");
}

TEST(Simplify, FoldsConstantsWithWrapAround) {
  const Graph graph = after(simplify, "a = constant u8 200; b = add a, a; c = cast b to=i64; output c");
  ASSERT_EQ(ops_of(graph), "constant");
  EXPECT_EQ(std::get<int64_t>(graph[0].as<op::Constant>()->value), 144);
}

TEST(Simplify, LeavesADivisionByZeroToRaiseAtRunTime) {
  expect_unchanged(simplify, "a = constant i32 1; b = constant i32 0; y = div a, b; output y");
}

TEST(Simplify, PicksASideForAConstantCondition) {
  const Graph graph = after(
      simplify, "a = parameter f32[]; b = parameter f32[]; c = constant bool false; y = select c, a, b; output y");
  EXPECT_EQ(graph.outputs[0].node, graph.parameters[1]);
}

TEST(Simplify, MergesViews) {
  EXPECT_EQ(ops_of(after(simplify, R"(x = parameter f32[2, 3]
                                      t = view x shape=[3, 2] strides=[1, 3]
                                      y = view t shape=[2, 3] strides=[1, 2]; output y)")),
            "");
}

TEST(Simplify, KeepsAReshapeOfATranspose) {
  expect_unchanged(simplify, R"(x = parameter f32[2, 3]
                                t = view x shape=[3, 2] strides=[1, 3]
                                y = view t shape=[6] strides=[1]; output y)");
}

TEST(Simplify, ComputesBeforeABroadcast) {
  const Graph graph = after(simplify, R"(symbol n = 5; x = parameter f32[4]
                                         wide = view x shape=[n, 4] strides=[0, 1]; y = exp wide; output y)");
  EXPECT_EQ(first(graph, "exp").type.numel(), 4);
}

TEST(Simplify, ComputesNothingForEmptyTensors) {
  EXPECT_EQ(ops_of(after(simplify, R"(a = parameter f32[0, 3]; b = parameter f32[2, 3]
                                      e = exp a; y = concat e, b axis=0; output y)")),
            "");
}

TEST(InlineCalls, ExpandsNestedCallsAndSharesEqualOnes) {
  const Module module = module_of(R"(
    function both { x = parameter f32[3]; a = neg x; b = abs x; output a, b }
    function outer { x = parameter f32[3]; a = call both(x); b = call both(x) result=1; y = add a, b; output y }
    x = parameter f32[3]; y = call outer(x); z = call outer(y); output z)");
  const Graph graph = inline_calls(module);
  EXPECT_EQ(ops_of(graph), "neg abs add neg abs add");
  const std::vector<Tensor> inputs = random_inputs(graph);
  expect_same_bits(interpret(graph, inputs), interpret(module, inputs));
}

TEST(InlineCalls, DoesNotRecurseToTheDepthOfTheCalls) {
  constexpr int kDepth = 5000;
  std::string text = "function f0 { x = parameter f32[]; y = neg x; output y }\n";
  for (int i = 1; i <= kDepth; ++i) {
    text += fmt::format("function f{} {{ x = parameter f32[]; y = call f{}(x); output y }}\n", i, i - 1);
  }
  EXPECT_EQ(
      ops_of(inline_calls(module_of(text + fmt::format("x = parameter f32[]; y = call f{}(x); output y", kDepth)))),
      "neg");
}

TEST(InlineCalls, RefusesATreePastTheLimitByName) {
  std::string text = "function f0 { x = parameter f32[]; y = neg x; output y }\n";
  for (int i = 1; i <= 60; ++i) {
    text += fmt::format("function f{0} {{ x = parameter f32[]; a = call f{1}(x); y = call f{1}(a); output y }}\n", i,
                        i - 1);
  }
  const auto calling = [&](int level) {
    return module_of(text + fmt::format("x = parameter f32[]; y = call f{}(x); output y", level));
  };
  EXPECT_THAT([&] { inline_calls(calling(60)); },
              throws("the calls of f20 expand to 5242877 nodes, and the limit is 5000000"));
  EXPECT_EQ(ops_of(inline_calls(calling(1))), "neg neg");
}

}  // namespace
}  // namespace fusee::test
