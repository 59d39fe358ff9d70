#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cfenv>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <numbers>

#include "codegen/op_kernel.h"

namespace fusee::codegen {
namespace {

using enum ScalarOp;

constexpr int kLanes = 8;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct Bound {
  ScalarOp op;
  double (*truth)(double);
  double ulps;
};

/// As in docs/reference/numerics.md.
constexpr std::array<Bound, 8> kBounds = {{
    {kExp, std::exp, 2.5},
    {kLog, std::log, 1.5},
    {kExpm1, std::expm1, 2.5},
    {kLog1p, std::log1p, 2.5},
    {kTanh, std::tanh, 3.5},
    {kErf, std::erf, 4},
    {kSin, std::sin, 2},
    {kCos, std::cos, 2},
}};

/// A prime, so that the sweep meets every pattern of low bits.
uint64_t sweep_stride() { return std::getenv("FUSEE_TEST_EXHAUSTIVE") != nullptr ? 1 : 4099; }

class Function {
 public:
  Function(Isa isa, ScalarOp op) : kernel_(isa, {{op, DType::kF32, DType::kF32, kLanes}}) {}

  std::vector<float> operator()(const std::vector<float>& inputs) const {
    Column column(DType::kF32, (std::ssize(inputs) / kLanes + 1) * kLanes);
    std::ranges::copy(inputs, column.data<float>());
    Column results = kernel_.run(0, {&column, 1}).values;
    return {results.data<float>(), results.data<float>() + inputs.size()};
  }
  float operator()(float input) const { return (*this)(std::vector{input})[0]; }

 private:
  OpKernel kernel_;
};

struct Worst {
  double ulps = 0;
  float input = 0;

  void update(const Bound& bound, const Function& function, const std::vector<float>& inputs) {
    const std::vector<float> results = function(inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const double error = ulp_error(results[i], bound.truth(inputs[i]));
      if (error > ulps) *this = {error, inputs[i]};
    }
  }
};

/// Where a reduction cancels most, and where a result overflows, underflows or changes its method.
std::vector<float> hard_inputs() {
  std::vector<float> centres = {0x1p-126F, 1, 10, 87.33655F, 88.72284F, 89, 103.27893F, 103.97208F, 176.0594F, 0x1p18F};
  for (int n = 1; n * std::numbers::pi / 2 < 0x1p18; ++n) {
    const double multiple = n * std::numbers::pi / 2;
    const auto nearest = static_cast<float>(multiple);
    if (n < 100 || std::abs(nearest - multiple) < 1e-5) centres.push_back(nearest);
  }
  std::vector<float> inputs;
  for (const float centre : centres) {
    for (const float x : {std::nextafter(centre, 0.0F), centre, std::nextafter(centre, kInfinity)}) {
      inputs.insert(inputs.end(), {x, -x});
    }
  }
  return inputs;
}

class SpecialFunctions : public ::testing::TestWithParam<Isa> {};

TEST_P(SpecialFunctions, StayWithinTheirBounds) {
  constexpr uint64_t kFloats = uint64_t{1} << 32;
  const uint64_t stride = sweep_stride();
  const std::vector<float> hard = hard_inputs();
  for (const Bound& bound : kBounds) {
    const Function function(GetParam(), bound.op);
    Worst worst;
    worst.update(bound, function, hard);
    std::vector<float> inputs(1 << 16);
    for (uint64_t bits = 0; bits < kFloats;) {
      for (float& input : inputs) input = std::bit_cast<float>(static_cast<uint32_t>(bits += stride));
      worst.update(bound, function, inputs);
    }
    fmt::print("{}: {:.2f} ULP at {:a}\n", info(bound.op).name, worst.ulps, worst.input);
    EXPECT_LE(worst.ulps, bound.ulps) << info(bound.op).name;
  }
}

TEST_P(SpecialFunctions, AreExactAtZeroAndInfinity) {
  for (const Bound& bound : kBounds) {
    const Function function(GetParam(), bound.op);
    for (const float x : {0.0F, -0.0F, kInfinity, -kInfinity}) {
      EXPECT_TRUE(identical(double{function(x)}, bound.truth(x))) << info(bound.op).name << " of " << x;
    }
  }
  EXPECT_TRUE(identical(double{Function(GetParam(), kLog)(1)}, 0.0));
}

TEST_P(SpecialFunctions, ReachOneAndNeverPassIt) {
  for (const auto& [op, saturated] : {std::pair{kTanh, 9.5F}, std::pair{kErf, 4.25F}}) {
    std::vector<float> inputs(1 << 14);
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = static_cast<float>(i) / 1024;
    const std::vector<float> results = Function(GetParam(), op)(inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      ASSERT_TRUE(inputs[i] < saturated ? results[i] <= 1 : results[i] == 1) << info(op).name << " of " << inputs[i];
    }
  }
}

TEST_P(SpecialFunctions, ExpOfAMaskedScoreIsZeroWithoutUnderflowing) {
  const Function exp(GetParam(), kExp);
  std::feclearexcept(FE_UNDERFLOW);
  const std::vector<float> results = exp({-kInfinity, std::numeric_limits<float>::lowest(), -1e9F, -1e4F, -177});
  EXPECT_EQ(std::fetestexcept(FE_UNDERFLOW), 0);
  EXPECT_EQ(results, std::vector<float>(5, 0));
}

TEST_P(SpecialFunctions, AHugeAngleLeavesItsNeighboursAlone) {
  for (const ScalarOp op : {kSin, kCos}) {
    const Function function(GetParam(), op);
    std::vector<float> inputs(1024);
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = static_cast<float>(i) / 7;
    std::vector<float> expected = function(inputs);
    for (size_t i = 0; i < inputs.size(); i += kLanes + 1) {
      inputs[i] = 1e30F;
      expected[i] = function(1e30F);
    }
    EXPECT_EQ(function(inputs), expected) << info(op).name;
  }
}

INSTANTIATE_TEST_SUITE_P(Isas, SpecialFunctions, ::testing::ValuesIn(isas_where_host_runs()), isa_name);

}  // namespace
}  // namespace fusee::codegen
