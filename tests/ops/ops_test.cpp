// tests/python/test_ops*.py compare every op with PyTorch. These hold what needs no PyTorch to state.
#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <limits>

#include "graph/interpreter.h"
#include "ops/indexing.h"
#include "ops/math.h"
#include "ops/norms.h"
#include "ops/pooling.h"
#include "ops/reductions.h"
#include "ops/resize.h"
#include "testing/tensors.h"

namespace fusee::ops {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

Tensor vector_of(DType dtype, const std::vector<double>& values) {
  return test::tensor(dtype, {std::ssize(values)}, values);
}
Tensor floats(const std::vector<double>& values) { return vector_of(DType::kF32, values); }
Tensor integers(const std::vector<double>& values) { return vector_of(DType::kI64, values); }

/// Checks a function of a vector, whose size is first a constant and then a symbol.
void expect_gives(const std::function<Value(Value)>& function, const Tensor& input, const Tensor& expected) {
  for (const bool symbolic : {false, true}) {
    SCOPED_TRACE(symbolic ? "symbolic" : "constant");
    Builder builder;
    const Dim symbol = builder.symbol("n", 5);
    builder.output("y", function(builder.parameter("x", {input.dtype, {symbolic ? symbol : input.numel()}})));
    test::expect_same_bits(interpret(builder.finish(), std::vector{input}, input.shape)[0], expected);
  }
}

TEST(Math, FloorDivisionUsesTheExactQuotient) {
  expect_gives([](Value x) { return floor_divide(x, constant_like(x, 0.2)); }, floats({2, -2, -0.0, kInf}),
               floats({9, -10, -0.0, kNan}));
}

TEST(Math, IntegerDivisionRoundsDown) {
  const Tensor x = integers({7, -7, 6, 0});
  expect_gives([](Value x) { return floor_divide(x, constant_like(x, -2)); }, x, integers({-4, 3, -3, 0}));
  expect_gives([](Value x) { return remainder(x, constant_like(x, -2)); }, x, integers({-1, -1, 0, 0}));
}

TEST(Math, IntegerPowersWrap) {
  expect_gives([](Value x) { return power(constant_like(x, 3), x); }, vector_of(DType::kI8, {0, 4, 5, -1}),
               vector_of(DType::kI8, {1, 81, -13, 0}));
  expect_gives([](Value x) { return power(constant_like(x, -1), x); }, integers({-3, -2}), integers({-1, 1}));
}

TEST(Reductions, ArgExtremeFindsTheFirstAndPrefersNan) {
  const auto argmax = [](Value x) { return arg_extreme(ReduceKind::kMax, x, 0); };
  expect_gives(argmax, floats({1, 5, 5}), integers({1}));
  expect_gives(argmax, floats({kInf, 0, kNan, kNan}), integers({2}));
}

TEST(Reductions, TheMeanOfNothingIsNan) {
  expect_gives([](Value x) { return mean(x, {0}); }, floats({}), floats({kNan}));
}

TEST(Norms, OnlySafeSoftmaxSurvivesAMaskedRow) {
  expect_gives([](Value x) { return softmax(x, 0); }, floats({-kInf, -kInf}), floats({kNan, kNan}));
  expect_gives([](Value x) { return safe_softmax(x, 0); }, floats({-kInf, -kInf}), floats({0, 0}));
}

TEST(Indexing, NegativePaddingCrops) {
  const Tensor x = integers({1, 2, 3, 4});
  expect_gives([](Value x) { return pad_constant(x, {-1}, {2}, size_value(x.builder(), 9)); }, x,
               integers({2, 3, 4, 9, 9}));
  expect_gives([](Value x) { return pad_reflect(x, 0, 2, -1); }, x, integers({3, 2, 1, 2, 3}));
  expect_gives([](Value x) { return pad_edge(x, 0, -2, 2); }, x, integers({3, 4, 4, 4}));
}

TEST(Indexing, ReplacesAStridedSlice) {
  expect_gives([](Value x) { return replace_slice(x, iota(x.builder(), 2, 8), 0, 1, 3); }, integers({1, 2, 3, 4, 5}),
               integers({1, 8, 3, 4, 9}));
}

TEST(Indexing, RollsAnyLength) {
  const auto back = [](Value x) { return roll(x, 0, -4); };
  expect_gives(back, integers({1, 2, 3}), integers({2, 3, 1}));
  expect_gives(back, integers({1}), integers({1}));
  expect_gives(back, integers({}), integers({}));
}

TEST(Pooling, AWindowThatHangsOverCountsOnlyThePadding) {
  const auto pool = [](Value x) {
    const op::WindowAxis axis{.size = 3, .stride = 2, .before = 1, .after = 1};
    return average_pool(x, {{axis}, {pool_positions(x.size(0), axis, true)}}, true);
  };
  expect_gives(pool, floats({3, 6, 9, 12}), floats({3, 9, 6}));
}

TEST(Pooling, AdaptiveWindowsOverlap) {
  const Tensor x = floats({1, 2, 6, 4, 5});
  expect_gives([](Value x) { return adaptive_average_pool(x, {3}); }, x, floats({1.5, 4, 4.5}));
  expect_gives([](Value x) { return adaptive_max_pool(x, {3}).indices; }, x, integers({1, 2, 4}));
}

TEST(Resize, WeighsNeighboursAndRepeatsTheEnds) {
  const auto points = [](Value x) {
    return SamplePoints{iota(x.builder(), 2), broadcast_to(constant(x.builder(), DType::kF32, 0.25), {2})};
  };
  const Tensor x = floats({0, 4});
  expect_gives([&](Value x) { return resize_linear(x, 0, points(x), 1); }, x, floats({1, 4}));
  expect_gives([&](Value x) { return resize_linear(x, 0, points(x), 0); }, x, floats({0, 4}));
  expect_gives([&](Value x) { return resize_cubic(x, 0, points(x)); }, x, floats({0.90625, 4.421875}));
}

}  // namespace
}  // namespace fusee::ops
