// What loops mean, and which the verifier refuses. tests/compiler holds compiled ones against the interpreter.
#include "graph/interpreter.h"
#include "graph/nesting.h"
#include "graph/text.h"
#include "graph/verify.h"
#include "testing/graphs.h"
#include "testing/tensors.h"

namespace fusee::test {
namespace {

using ::testing::ElementsAre;

constexpr std::string_view kFibonacci = R"(symbol n; yes = constant bool true; one = constant i64 1
  i = loop yes trips=n; a = state one, i; b = state one, i; sum = add a, b
  end = repeat i, yes, a, b, b, sum
  last = final end, a; all = stacked end, a trips=n; indices = stacked end, i trips=n; output last, all, indices)";

TEST(Loops, StatesMoveOnTogether) {
  const std::vector<Tensor> six = interpret(module_of(kFibonacci), {}, std::array<int64_t, 1>{6});
  EXPECT_THAT(values_of(six[0]), ElementsAre(13));
  EXPECT_THAT(values_of(six[1]), ElementsAre(1, 1, 2, 3, 5, 8));
  EXPECT_THAT(values_of(six[2]), ElementsAre(0, 1, 2, 3, 4, 5));
  const std::vector<Tensor> none = interpret(module_of(kFibonacci), {}, std::array<int64_t, 1>{0});
  EXPECT_THAT(values_of(none[0]), ElementsAre(1));
  EXPECT_THAT(none[1].shape, ElementsAre(0));
}

TEST(Loops, AnInnerOneStartsAgainOnEachTripAndCallsSeeItsValues) {
  const Module module = module_of(R"(function plus { a = parameter i64[]; b = parameter i64[]; c = add a, b; output c }
    yes = constant bool true; zero = constant i64 0
    i = loop yes trips=5; some = lt zero, i
    j = loop some, i; s = state zero, j; t = call plus(s, i); more = lt j, i; inner = repeat j, more, s, t
    product = final inner, s; outer = repeat i, yes; y = stacked outer, product trips=5; output y)");
  EXPECT_THAT(values_of(interpret(module, {})[0]), ElementsAre(0, 2, 6, 12, 20));
}

TEST(Loops, SurviveTheTextFormWithoutMerging) {
  const Graph graph = graph_of(R"(yes = constant bool true; x = parameter f32[3]
    i = loop yes trips=2; a = state x, i; b = neg a; e = repeat i, yes, a, b; y = final e, a
    j = loop yes trips=2; c = state x, j; d = capture x, j; f = repeat j, yes, c, d; z = stacked f, c trips=2
    output y, z)");
  EXPECT_EQ(graph.size(), 12);
  EXPECT_EQ(to_text(parse_module(to_text(graph))), to_text(graph));
}

TEST(Loops, ThatAreMalformedAreRefused) {
  const auto expect_refused = [](const std::string& rest, const std::string& cause) {
    const std::string start = R"(yes = constant bool true; go = parameter bool[]; x = parameter f32[3]
      i = loop yes trips=4; s = state x, i; t = neg s; )";
    EXPECT_THAT([&] { module_of(start + rest); }, throws(cause)) << rest;
  };
  const std::string end = "e = repeat i, yes, s, t; ";
  expect_refused("output x, t", "it has no repeat");
  expect_refused(end + "y = final e, s; output y, t", "the output t of main is part of a loop");
  expect_refused(end + "output e", "is part of a loop");
  expect_refused(end + "y = abs t", "a loop that has ended");
  expect_refused(end + "f = repeat i, go, s, s", "a loop that has ended");
  expect_refused(end + "y = not e", "a repeat is the first operand");
  expect_refused("y = final x, s", "a repeat is the first operand");
  expect_refused(end + "y = final e, t", "no state of its loop");
  expect_refused(end + "y = stacked e, t trips=5", "the same trips");
  expect_refused(end + "z = abs x; y = stacked e, z trips=4", "not one that its loop has at its end");
  expect_refused("e = repeat i, go, s, t; y = stacked e, t trips=4", "the constant true for both conditions");
  expect_refused("e = repeat i, yes", "each state of its loop once");
  expect_refused("e = repeat i, yes, s, t, s, t", "each state of its loop once");
  expect_refused("e = repeat i, yes, s", "each state with its next value");
  expect_refused("e = repeat i, yes, s, i", "a state changes its type");
  expect_refused("e = repeat i, x, s, t", "not a bool of rank 0");
  expect_refused("u = state t, i", "depends on its own loop");
  expect_refused("u = state x, x", "its operand 1 is no loop");
  expect_refused("j = loop yes; u = state x, j; v = add u, s", "neither is inside the other");
  expect_refused("c = lt i, i; j = loop c", "names that one as its second operand");
  expect_refused("j = loop yes, i; u = state x, j; e = repeat i, yes, s, u", "a loop inside its own");

  std::string deep = "l0 = loop yes, i; ";
  for (int depth = 1; depth < kMaxLoopDepth; ++depth) deep += fmt::format("l{} = loop yes, l{}; ", depth, depth - 1);
  expect_refused(deep, "nested more than 64 deep");
}

}  // namespace
}  // namespace fusee::test
