#include "graph/verify.h"

#include <functional>

#include "testing/graphs.h"

namespace fusee::test {
namespace {

TEST(Verify, NamesWhatIsWrongWithAGraph) {
  const Graph valid = graph_of("symbol n; x = parameter f32[n]; y = neg x from=\"aten.neg\"; z = abs x; output y, z");
  EXPECT_NO_THROW(verify(valid));
  const auto expect_refused = [&](const std::string& cause, const std::function<void(Graph&)>& damage) {
    Graph graph = valid;
    damage(graph);
    EXPECT_THAT([&] { verify(graph); }, throws(cause));
  };
  expect_refused("node 1 of main (neg, from aten.neg): its operand 2 does not come before it",
                 [](Graph& g) { g.nodes[1].operands = {2}; });
  expect_refused("its operand -1", [](Graph& g) { g.nodes[1].operands = {-1}; });
  expect_refused("its type is f64[n], but should be f32[n]", [](Graph& g) { g.nodes[1].type.dtype = DType::kF64; });
  expect_refused("it equals node 1", [](Graph& g) { g.nodes[2] = g.nodes[1]; });
  expect_refused("a size uses symbol 0, but the graph has 0", [](Graph& g) { g.symbols.clear(); });
  expect_refused("a size holds a loop variable", [](Graph& g) { g.nodes[1].op = op::View{{}, {}, Dim::index(0, 2)}; });
  expect_refused("the hint for n is negative", [](Graph& g) { g.symbols[0].hint = -1; });
  expect_refused("does not list it as parameter 0", [](Graph& g) { g.parameters.clear(); });
  expect_refused("node 1 of main is not its parameter 1", [](Graph& g) { g.parameters.push_back(1); });
  expect_refused("the output z of main is node 3", [](Graph& g) { g.outputs[1].node = 3; });
}

TEST(Verify, NamesWhatIsWrongWithAModule) {
  const Module valid =
      module_of("function f { a = parameter f32[]; output a }; x = parameter f32[]; y = call f(x); output y");
  const auto expect_refused = [&](const std::string& cause, const op::Call& call, std::vector<NodeId> operands) {
    Module module = valid;
    module.functions[1].nodes[1] = {call, std::move(operands), call.type};
    EXPECT_THAT([&] { verify(module); }, throws(cause));
  };
  expect_refused("function 1 does not come before its caller", {.callee = 1}, {0});
  expect_refused("f has no output 1", {.result = 1}, {0});
  expect_refused("output 0 of f has another type", {.type = {DType::kI8, {}}}, {0});
  expect_refused("f takes 1 operands, not 0", {}, {});

  Module module = valid;
  module.functions[0].symbols = {{"n"}};
  EXPECT_THAT([&] { verify(module); }, throws("f does not share the module's symbols"));
  EXPECT_THAT([] { verify(Module()); }, throws("a module needs a function"));
}

TEST(Verify, RefusesOperandsThatDoNotFit) {
  const auto cases = std::to_array<std::pair<const char*, const char*>>({
      {"add a, b", "the shapes differ"},
      {"add a, h", "the dtypes differ"},
      {"add h, h", "not defined for this dtype"},
      {"select a, a, a", "the condition is not a bool"},
      {"view a shape=[7] strides=[1]", "reaches outside"},
      {"view a shape=[2] strides=[-1]", "reaches outside"},
      {"view a shape=[2] strides=[]", "each axis needs one stride"},
      {"pad a, a before=[0, 0] after=[0, 0]", "the fill value must have rank 0"},
      {"pad a, s before=[0, -1] after=[0, 0]", "an amount is negative"},
      {"concat a, b axis=0", "differ in dtype or along another axis"},
      {"concat a, a axis=2", "there is no axis 2"},
      {"reduce a kind=sum axes=[1, 0]", "the axes must ascend"},
      {"scan h kind=sum axis=0", "half types must be widened first"},
      {"gather a, a", "indices must be i64"},
      {"matmul a, a", "the inner sizes differ"},
      {"matmul a, b packed_columns=2", "the ranks do not fit"},
      {"conv q, q window=[1]", "the ranks do not fit the window"},
      {"conv q, q window=[1, 2] strides=[0, 1]", "must be positive"},
      {"conv q, q window=[1, 2]", "do not have the input's channels"},
      {"attention q, q, a", "every operand must have rank 4"},
      {"attention q, q, q, q", "the mask is not"},
  });
  const std::string operands =
      "a = parameter f32[2, 3]; b = parameter f32[3, 2]; h = parameter f16[2, 3]; s = parameter f32[]\n"
      "q = parameter f32[1, 2, 3, 4]; y = ";
  for (const auto& refused : cases) {
    EXPECT_THAT([&] { graph_of(operands + refused.first); }, throws(refused.second)) << refused.first;
  }
}

TEST(SizeRequirements, LeaveOutWhatIsProvenOrRepeated) {
  const std::string x = "symbol n; symbol m; x = parameter f32[n, m]\n";
  EXPECT_EQ(size_requirements(graph_of(x + "t = view x shape=[m, n] strides=[1, m]; output t")).size(), 0);
  EXPECT_EQ(size_requirements(graph_of(x + "f = view x shape=[n, m] strides=[-m, 1] offset=n*m - m; output f")).size(),
            0);
  EXPECT_EQ(size_requirements(graph_of(x + "i = iota size=n - 2; j = neg i; output j")).size(), 1);
}

TEST(SizeRequirements, HoldExactlyWhenAViewStaysInside) {
  const Graph graph = graph_of(
      "symbol n; symbol size; symbol step; symbol start; x = parameter f32[n]\n"
      "y = view x shape=[size, 2] strides=[step - 2, 1] offset=start - 1; output y");
  const std::vector<Requirement> requirements = size_requirements(graph);
  for (int64_t code = 0; code < 6 * 6 * 6 * 6; ++code) {
    const std::vector<int64_t> sizes{code % 6, code / 6 % 6, code / 36 % 6, code / 216};
    bool inside = true;
    for (int64_t i = 0; i < sizes[1]; ++i) {
      const int64_t position = sizes[3] - 1 + i * (sizes[2] - 2);
      inside = inside && position >= 0 && position + 1 < sizes[0];
    }
    const auto check = [&] { check_sizes(requirements, graph.symbols, sizes); };
    if (inside) {
      ASSERT_NO_THROW(check()) << code;
    } else {
      ASSERT_THAT(check, throws("view: a view ")) << code;
    }
  }
}

TEST(SizeRequirements, NameTheSizesAndTheSourceOp) {
  const Graph graph = graph_of(
      "symbol n; x = parameter f32[n]; z = constant f32 0\n"
      "y = pad x, z before=[4 - n] after=[0] from=\"aten.pad\" in=\"head\"; output y");
  const auto check = [&](const std::vector<int64_t>& sizes) {
    return [&graph, sizes] { check_sizes(size_requirements(graph), graph.symbols, sizes); };
  };
  EXPECT_NO_THROW(check({4})());
  EXPECT_THAT(check({5}), throws("with n = 5: aten.pad in head: an amount of padding is negative"));
  EXPECT_THAT(check({-1}), throws("with n = -1: a size is negative"));
  EXPECT_THAT(check({}), throws("the graph has 1 symbolic sizes, but 0 were given"));
}

}  // namespace
}  // namespace fusee::test
