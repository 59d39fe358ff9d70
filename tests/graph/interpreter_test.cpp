#include "graph/interpreter.h"

#include <cmath>
#include <limits>

#include "testing/graphs.h"
#include "testing/tensors.h"

namespace fusee::test {
namespace {

using Values = std::vector<double>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The values of `y`, for the parameters' values.
Values run(const std::string& text, const std::vector<Values>& values, const std::vector<int64_t>& sizes = {}) {
  const Module module = module_of(text + "; output y");
  std::vector<Tensor> inputs;
  for (const NodeId id : module.main().parameters) {
    const Type& type = module.main()[id].type;
    inputs.push_back(tensor(type.dtype, evaluate(type.shape, sizes), values.at(inputs.size())));
  }
  return values_of(interpret(module, inputs, sizes)[0]);
}

/// The same, where x is [[1, 2, 3], [4, 5, 6]].
Values run_on_x(const std::string& text, std::vector<Values> values = {}) {
  values.insert(values.begin(), {1, 2, 3, 4, 5, 6});
  return run("x = parameter f32[2, 3]; " + text, values);
}

TEST(Interpreter, Iota) { EXPECT_EQ(run("symbol n; y = iota size=n start=n step=-2", {}, {3}), (Values{3, 1, -1})); }

TEST(Interpreter, View) {
  EXPECT_EQ(run_on_x("y = view x shape=[3, 2] strides=[1, 3]"), (Values{1, 4, 2, 5, 3, 6}));
  EXPECT_EQ(run_on_x("y = view x shape=[2, 2] strides=[0, -2] offset=4"), (Values{5, 3, 5, 3}));
  EXPECT_EQ(run_on_x("y = view x shape=[0] strides=[1] offset=99"), Values{});
}

TEST(Interpreter, PadAndConcat) {
  EXPECT_EQ(run_on_x("f = constant f32 9; y = pad x, f before=[0, 1] after=[1, 0]"),
            (Values{9, 1, 2, 3, 9, 4, 5, 6, 9, 9, 9, 9}));
  EXPECT_EQ(run_on_x("e = parameter f32[2, 0]; c = parameter f32[2, 1]; y = concat c, e, x axis=1", {{}, {7, 8}}),
            (Values{7, 1, 2, 3, 8, 4, 5, 6}));
}

TEST(Interpreter, Reduce) {
  EXPECT_EQ(run_on_x("y = reduce x kind=sum axes=[0]"), (Values{5, 7, 9}));
  EXPECT_EQ(run_on_x("y = reduce x kind=min axes=[1]"), (Values{1, 4}));
  EXPECT_EQ(run_on_x("y = reduce x kind=prod axes=[0, 1]"), Values{720});
  EXPECT_EQ(run("x = parameter f32[0]; y = reduce x kind=max axes=[0]", {{}}), Values{-kInfinity});
  EXPECT_EQ(run("x = parameter i8[2]; y = reduce x kind=sum axes=[0]", {{100, 100}}), Values{-56});
  EXPECT_EQ(run("x = parameter bool[2]; y = reduce x kind=sum axes=[0]", {{1, 1}}), Values{1});
  EXPECT_EQ(run("x = parameter f32[3]; y = reduce x kind=sum axes=[0]", {{0x1p30, 1, -0x1p30}}), Values{1});
}

TEST(Interpreter, Scan) {
  EXPECT_EQ(run_on_x("y = scan x kind=sum axis=1"), (Values{1, 3, 6, 4, 9, 15}));
  EXPECT_EQ(run_on_x("y = scan x kind=prod axis=0"), (Values{1, 2, 3, 4, 10, 18}));
}

TEST(Interpreter, Gather) {
  const std::string indices = "i = parameter i64[2]; j = parameter i64[2]; y = gather ";
  EXPECT_EQ(run_on_x(indices + "x, i", {{1, 0}, {0, 0}}), (Values{4, 5, 6, 1, 2, 3}));
  EXPECT_EQ(run_on_x(indices + "x, i, j wrap", {{-1, 0}, {-3, 2}}), (Values{4, 3}));
  EXPECT_THAT([&] { run_on_x(indices + "x, i, j", {{0, 0}, {0, -1}}); },
              throws<IndexError>("index -1 is out of bounds for an axis of size 3"));
  EXPECT_THROW(run_on_x(indices + "x, i wrap", {{0, -3}, {0, 0}}), IndexError);
  EXPECT_THROW(run_on_x(indices + "x, i wrap", {{0, 2}, {0, 0}}), IndexError);
}

TEST(Interpreter, MatMul) {
  EXPECT_EQ(run_on_x("w = parameter f32[3, 2]; y = matmul x, w", {{1, 0, 0, 1, 2, -1}}), (Values{7, -1, 16, -1}));
  EXPECT_EQ(
      run("a = parameter f64[2, 1, 2]; b = parameter f64[2, 2, 1]; y = matmul a, b", {{1, 2, 3, 4}, {5, 6, 7, 8}}),
      (Values{17, 53}));
  EXPECT_EQ(run("a = parameter f32[1, 0]; b = parameter f32[0, 2]; y = matmul a, b", {{}, {}}), (Values{0, 0}));
}

TEST(Interpreter, Conv) {
  const std::string line = "x = parameter f32[1, 5, 1]; w = parameter f32[2, 1, 1]; y = conv x, w window=[2] ";
  const std::vector<Values> inputs{{1, 2, 3, 4, 5}, {1, 10}};
  EXPECT_EQ(run(line + "before=[1]", inputs), (Values{10, 21, 32, 43, 54}));
  EXPECT_EQ(run(line + "strides=[2] dilations=[2] after=[2]", inputs), (Values{31, 53, 5}));
  EXPECT_EQ(run("x = parameter f32[1, 2, 3, 1]; w = parameter f32[2, 2, 1, 1]; y = conv x, w window=[2, 2]",
                {{1, 2, 3, 4, 5, 6}, {1, 10, 100, 1000}}),
            (Values{5421, 6532}));
  EXPECT_EQ(run("x = parameter f32[1, 1, 4]; w = parameter f32[1, 2, 4]; y = conv x, w window=[1] groups=2",
                {{1, 2, 3, 4}, {1, 2, 3, 4, 10, 20, 30, 40}}),
            (Values{21, 42, 129, 172}));
}

TEST(Interpreter, Attention) {
  const std::string head =
      "q = parameter f64[1, 2, 1, 1]; k = parameter f64[1, 2, 1, 1]; v = parameter f64[1, 2, 1, 1]\n"
      "m = parameter f64[1, 1, 2, 2]; y = attention q, k, v";
  const std::vector<Values> inputs{{0, std::log(3.0) / 2}, {0, 1}, {4, 8}, {-kInfinity, -kInfinity, -kInfinity, 0}};
  const auto near = [](const Values& expected) { return ::testing::Pointwise(::testing::DoubleEq(), expected); };
  EXPECT_THAT(run(head + " scale=2", inputs), near({6, 7}));
  EXPECT_THAT(run(head + " scale=2 causal", inputs), near({4, 7}));
  EXPECT_THAT(run(head + ", m", inputs), near({0, 8}));
  EXPECT_THAT(run(head + ", m plain_softmax", inputs), ::testing::ElementsAre(::testing::IsNan(), 8));
  EXPECT_THAT(run(head + ", m plain_softmax nan_guard", inputs), near({0, 8}));
  EXPECT_EQ(run("q = parameter f32[1, 1, 4, 1]; v = parameter f32[1, 1, 2, 1]; y = attention q, v, v",
                {{0, 0, 0, 0}, {1, 2}}),
            (Values{1, 1, 2, 2}));
  EXPECT_EQ(run("q = parameter f32[1, 1, 1, 1]; v = parameter f32[1, 0, 1, 1]; y = attention q, v, v", {{1}, {}}),
            Values{0});
}

TEST(Interpreter, CallsWithSeveralResults) {
  EXPECT_EQ(run_on_x("function f { a = parameter f32[2, 3]; b = mul a, a; output a, b }\n"
                     "p = call f(x) result=1; q = call f(p) result=1; r = call f(x); y = sub q, r"),
            (Values{0, 14, 78, 252, 620, 1290}));
}

TEST(Interpreter, RefusesInputsThatDoNotFit) {
  const Graph graph = graph_of("symbol n; x = parameter f32[n]; y = view x shape=[] strides=[] offset=2; output y");
  const auto call = [&](const std::vector<Tensor>& inputs, int64_t n) {
    return [&graph, inputs, n] { interpret(graph, inputs, std::vector{n}); };
  };
  EXPECT_THAT(call({}, 3), throws("the graph takes 1 inputs, not 0"));
  EXPECT_THAT(call({Tensor::zeros(DType::kF64, {4})}, 3), throws("the input x must be f32[3], not f64[4]"));
  EXPECT_THAT(call({Tensor::zeros(DType::kF32, {2})}, 2), throws("with n = 2: view: a view reaches past the end"));
}

}  // namespace
}  // namespace fusee::test
