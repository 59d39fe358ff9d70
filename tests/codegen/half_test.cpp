#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "codegen/op_kernel.h"

namespace fusee::codegen {
namespace {

using enum DType;

constexpr int kHalves = 1 << 16;

Column every_half(DType dtype) {
  Column column(dtype, kHalves);
  std::iota(column.data<uint16_t>(), column.data<uint16_t>() + kHalves, 0);
  return column;
}

Column cast(Isa isa, Column column, DType from, DType to) {
  return OpKernel(isa, {{ScalarOp::kCast, from, to, 8}}).run(0, {&column, 1}).values;
}

class Halves : public ::testing::TestWithParam<Isa> {};

TEST_P(Halves, WidenExactlyAndRoundTrip) {
  for (const DType half : {kF16, kBF16}) {
    const Column original = every_half(half);
    const Column wide = cast(GetParam(), original, half, kF32);
    const Column back = cast(GetParam(), wide, kF32, half);
    for (int i = 0; i < kHalves; ++i) {
      ASSERT_TRUE(identical(wide[i], original[i])) << to_string(half) << " with bits " << i;
      ASSERT_TRUE(identical(back[i], original[i])) << to_string(half) << " with bits " << i;
    }
  }
}

TEST_P(Halves, RoundToNearestAtAndBesideEveryTie) {
  for (const DType half : {kF16, kBF16}) {
    const Column halves = every_half(half);
    Column floats(kF32, int64_t{3} * kHalves);
    for (int i = 0; i < kHalves; ++i) {
      const double value = std::get<double>(halves[i]);
      const double next = std::get<double>(halves[(i + 1) % kHalves]);
      // The largest finite value has a tie too, with what would come after it.
      const double gap = std::isinf(next) ? value - std::get<double>(halves[i - 1]) : next - value;
      const auto tie = std::bit_cast<uint32_t>(static_cast<float>(value + gap / 2));
      for (int k = 0; k < 3; ++k) floats.data<uint32_t>()[3 * i + k] = tie + k - 1;
    }
    const Column rounded = cast(GetParam(), floats, kF32, half);
    for (int64_t i = 0; i < floats.size(); ++i) {
      ASSERT_TRUE(identical(rounded[i], fusee::convert(floats[i], half)))
          << to_string(half) << " of " << std::hexfloat << std::get<double>(floats[i]);
    }
  }
}

TEST_P(Halves, KeepANanWhosePayloadIsDroppedOrWouldCarry) {
  constexpr std::array<uint32_t, 4> kNans = {0x7f800001, 0xff800001, 0x7fffffff, 0xffffffff};
  Column floats(kF32, 8);
  for (int i = 0; i < 8; ++i) floats.data<uint32_t>()[i] = kNans[i % kNans.size()];
  for (const DType half : {kF16, kBF16}) {
    const Column rounded = cast(GetParam(), floats, kF32, half);
    for (int i = 0; i < 8; ++i) EXPECT_TRUE(std::isnan(std::get<double>(rounded[i]))) << to_string(half) << " " << i;
  }
}

INSTANTIATE_TEST_SUITE_P(Isas, Halves, ::testing::ValuesIn(isas_where_host_runs()), isa_name);

}  // namespace
}  // namespace fusee::codegen
