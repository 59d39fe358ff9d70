#include "import/aten/importer.h"

#include <gtest/gtest.h>

#include "graph/interpreter.h"
#include "graph/value.h"
#include "testing/graphs.h"
#include "testing/tensors.h"

namespace fusee::aten {
namespace {

using enum DType;
using test::throws;
using ::testing::ElementsAre;

Argument integer(const Dim& value) { return {value}; }

class ImportTest : public ::testing::Test {
 protected:
  Argument input(DType dtype, Shape shape) {
    return {builder_.parameter(fmt::format("x{}", builder_.size()), {dtype, std::move(shape)})};
  }
  Value import(const Invocation& invocation) { return import_op(builder_, invocation).at(0); }
  void expect_refused(const Invocation& invocation, const std::string& message) {
    EXPECT_THAT([&] { import(invocation); }, throws<Unsupported>(message));
  }
  std::vector<double> run(Value result, const std::vector<Tensor>& inputs, const std::vector<int64_t>& sizes = {}) {
    builder_.output("y", result);
    return test::values_of(interpret(builder_.finish(), inputs, sizes).at(0));
  }

  Builder builder_;
};

TEST_F(ImportTest, BindsByPositionKeywordOrDefault) {
  const Argument x = input(kF32, {4, 6});
  const Value all = import({"aten.slice.Tensor", {x, integer(0), {}, {}, integer(2)}});
  EXPECT_EQ(all.shape(), (Shape{2, 6}));
  EXPECT_EQ(import({"aten.slice.Tensor", {x}, {{"step", integer(2)}}}).id(), all.id());
}

TEST_F(ImportTest, RefusalsNameTheOpAndTheCause) {
  const Argument x = input(kF32, {4});
  expect_refused({"aten.frexp.default", {x}}, "aten.frexp.default: Fusee does not compile this op");
  expect_refused({"aten.relu.default", {x, x}}, "aten.relu.default: it takes at most 1 arguments, not 2");
  expect_refused({"aten.add.Tensor", {x}}, "'other' is missing");
  expect_refused({"aten.add.Tensor", {x, x}, {{"beta", {1.0}}}}, "it has no argument 'beta'");
  expect_refused({"aten.add.Tensor", {x, x}, {{"other", x}}}, "'other' is given twice");
  expect_refused({"aten.relu.default", {{1.0}}}, "'self' is not a tensor");
  expect_refused({"aten.unsqueeze.default", {x, integer(2)}}, "has no axis 2");
  expect_refused({"aten.zeros_like.default", {x}, {{"device", {std::string("cuda")}}}}, "the device is cuda");
  expect_refused({"aten.gelu.default", {input(kI32, {4})}}, "it takes floats, not i32");
  expect_refused({"aten.full_like.default", {input(kI8, {4}), integer(128)}}, "128 overflows i8");
  EXPECT_EQ(import({"aten.relu.default", {x}}).shape(), Shape{4});
}

TEST_F(ImportTest, RefusesAResultThatPyTorchTypedOtherwise) {
  const Argument x = input(kF32, {4});
  expect_refused({"aten.relu.default", {x}, {}, {Type{kF64, {4}}}}, "it gives f32, not f64");
  expect_refused({"aten.relu.default", {x}, {}, {Type{kF32, {5}}}}, "the sizes 4 and 5 differ");
}

TEST_F(ImportTest, PromotesAsPyTorchDoes) {
  const auto sum = [&](const Argument& a, const Argument& b) { return import({"aten.add.Tensor", {a, b}}).dtype(); };
  EXPECT_EQ(sum(input(kU8, {2}), input(kI8, {2})), kI16);
  EXPECT_EQ(sum(input(kF16, {2}), input(kBF16, {2})), kF32);
  EXPECT_EQ(sum(input(kI64, {2}), input(kF16, {2})), kF16);
  EXPECT_EQ(sum(input(kF16, {2}), input(kF64, {})), kF16);
  EXPECT_EQ(sum(input(kI8, {2}), input(kF64, {})), kF64);
  EXPECT_EQ(sum(input(kI8, {}), integer(1)), kI8);
  EXPECT_EQ(sum(input(kBool, {2}), integer(1)), kI64);
  EXPECT_EQ(sum(input(kI64, {2}), {0.5}), kF32);
  EXPECT_EQ(sum(input(kBool, {2}), {true}), kBool);
}

TEST_F(ImportTest, AFactorOfAHalfTypeIsNotRoundedFirst) {
  const Value y = import({"aten.mul.Tensor", {input(kF16, {1}), {1e5}}});
  EXPECT_THAT(run(y, {test::tensor(kF16, {1}, {0.25})}), ElementsAre(24992));
}

TEST_F(ImportTest, RecordsTheOrigin) {
  const Value y = import({.op = "aten.add.Tensor", .arguments = {input(kF32, {2}), {1.0}}, .module = "block.0"});
  EXPECT_EQ(y.node().origin, (Origin{"aten.add", "block.0"}));
}

TEST_F(ImportTest, ConformsSizesThatAreEqualInAnotherForm) {
  const Dim n = builder_.symbol("n", 4);
  const Argument even = input(kI64, {floor_div(n, 2) * 2});
  const Value y = import({"aten.add.Tensor", {even, input(kI64, {n})}, {}, {Type{kI64, {n}}}});
  EXPECT_EQ(y.shape(), Shape{n});
  EXPECT_THAT(run(y, {test::tensor(kI64, {2}, {1, 2}), test::tensor(kI64, {2}, {10, 20})}, {2}), ElementsAre(11, 22));
}

TEST_F(ImportTest, RefusesASymbolicSizeThatWouldBroadcast) {
  const Dim n = builder_.symbol("n", 4);
  expect_refused({"aten.add.Tensor", {input(kF32, {n - 3}), input(kF32, {n})}, {}, {Type{kF32, {n}}}},
                 "the sizes n - 3 and n differ");
}

TEST_F(ImportTest, ASymbolicBoundMayHaveEitherSign) {
  const Dim start = builder_.symbol("k", 5) - 3;
  builder_.output("y", import({"aten.slice.Tensor", {input(kI64, {4}), integer(0), integer(start)}}));
  const Graph graph = builder_.finish();
  const auto tail = [&](int64_t k) {
    return test::values_of(interpret(graph, std::vector{test::tensor(kI64, {4}, {1, 2, 3, 4})}, std::vector{k})[0]);
  };
  EXPECT_THAT(tail(5), ElementsAre(3, 4));
  EXPECT_THAT(tail(2), ElementsAre(4));
  EXPECT_THAT(tail(9), ElementsAre());
}

TEST_F(ImportTest, ADenseInputIsAParameterInMemoryOrder) {
  const Value x = import_input(builder_, "x", {kF32, {1, 3, 4, 5}}, {7, 1, 15, 3}, false);
  EXPECT_EQ(x.shape(), (Shape{1, 3, 4, 5}));
  EXPECT_EQ(x.operand(0).shape(), (Shape{1, 4, 5, 3}));

  const Dim n = builder_.symbol("n", 4);
  EXPECT_TRUE(import_input(builder_, "y", {kF32, {2, n - 1}}, {max(n - 1, 1), 1}, false).node().is<op::Parameter>());
  EXPECT_TRUE(import_input(builder_, "z", {kF32, {0, 3}}, {9, 2}, false).node().is<op::Parameter>());
}

TEST_F(ImportTest, AnyOtherInputIsAViewOfItsSpan) {
  const Value x = import_input(builder_, "x", {kI64, {2, 3}}, {0, 2}, false);
  EXPECT_THAT(run(x, {test::tensor(kI64, {5}, {1, 2, 3, 4, 5})}), ElementsAre(1, 3, 5, 1, 3, 5));
}

TEST_F(ImportTest, AnOutputIsWrittenInMemoryOrder) {
  const Value x = reshape(iota(builder_, 6), {2, 3});
  EXPECT_THAT([&] { export_output("y", x, {4, 1}); }, throws<Unsupported>("not dense"));
  export_output("y", x, {1, 2});
  EXPECT_THAT(test::values_of(interpret(builder_.finish(), {})[0]), ElementsAre(0, 3, 1, 4, 2, 5));
}

}  // namespace
}  // namespace fusee::aten
