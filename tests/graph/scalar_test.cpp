#include "graph/scalar.h"

#include <cmath>
#include <limits>

#include "testing/graphs.h"

namespace fusee::test {
namespace {

using enum DType;
using enum ScalarOp;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr int64_t kLeastI32 = std::numeric_limits<int32_t>::min();
constexpr int64_t kLeastI64 = std::numeric_limits<int64_t>::min();

int64_t integer(ScalarOp op, DType dtype, const std::vector<int64_t>& operands) {
  return std::get<int64_t>(apply(op, dtype, dtype, std::vector<Scalar>(operands.begin(), operands.end())));
}
double real(ScalarOp op, const std::vector<double>& operands) {
  return std::get<double>(apply(op, kF32, kF32, std::vector<Scalar>(operands.begin(), operands.end())));
}
double rounded(Scalar value, DType dtype) { return std::get<double>(convert(value, dtype)); }

// The expected values are what PyTorch 2.14 gives on x86-64.
TEST(Scalar, CastsEveryFloatToAnIntegerAsEagerDoes) {
  const auto casts = [](double value) {
    std::vector<int64_t> results;
    for (const DType dtype : {kU8, kI8, kI16, kI32, kI64}) results.push_back(std::get<int64_t>(convert(value, dtype)));
    return results;
  };
  using ::testing::ElementsAre;
  for (const double value : {kNan, kInfinity, -kInfinity, -1e30, 0x1p63}) {
    EXPECT_THAT(casts(value), ElementsAre(0, 0, 0, kLeastI32, kLeastI64)) << value;
  }
  EXPECT_THAT(casts(-300.7), ElementsAre(212, -44, -300, -300, -300));
  EXPECT_THAT(casts(70000.5), ElementsAre(112, 112, 4464, 70000, 70000));
  EXPECT_THAT(casts(2147483647.5), ElementsAre(255, -1, -1, 2147483647, 2147483647));
  EXPECT_THAT(casts(4294967553), ElementsAre(1, 0, 0, kLeastI32, 4294967553));
}

TEST(Scalar, CastsAnythingButZeroToTrue) {
  EXPECT_EQ(convert(kNan, kBool), Scalar(int64_t{1}));
  EXPECT_EQ(convert(int64_t{256}, kBool), Scalar(int64_t{1}));
  EXPECT_EQ(convert(-0.0, kBool), Scalar(int64_t{0}));
}

TEST(Scalar, RoundsToNearestEven) {
  EXPECT_EQ(rounded(2049.0, kF16), 2048);
  EXPECT_EQ(rounded(2051.0, kF16), 2052);
  EXPECT_EQ(rounded(65519.0, kF16), 65504);
  EXPECT_EQ(rounded(65520.0, kF16), kInfinity);
  EXPECT_EQ(rounded(0x1p-25, kF16), 0);
  EXPECT_EQ(rounded(0x1.1p-25, kF16), 0x1p-24);
  EXPECT_EQ(rounded(257.0, kBF16), 256);
  EXPECT_EQ(rounded(0x1p-133, kBF16), 0x1p-133);
  EXPECT_EQ(rounded(2049.00001, kF16), 2048) << "by way of f32";
  EXPECT_EQ(rounded((int64_t{1} << 60) + (int64_t{1} << 36) + 1, kF32), 0x1p60 + 0x1p37) << "not by way of f64";
}

TEST(Scalar, StoresEveryHalfAsItWasLoaded) {
  for (const DType dtype : {kF16, kBF16}) {
    for (int pattern = 0; pattern < 1 << 16; ++pattern) {
      const auto bits = static_cast<uint16_t>(pattern);
      const Scalar value = load_scalar(&bits, dtype, 0);
      uint16_t stored = 0;
      store_scalar(&stored, dtype, 0, value);
      const bool nan = std::isnan(std::get<double>(value));
      ASSERT_TRUE(nan ? std::isnan(std::get<double>(load_scalar(&stored, dtype, 0))) : stored == bits) << pattern;
    }
  }
  const std::array<uint16_t, 2> bits{0x3c00, 0xc049};
  EXPECT_EQ(load_scalar(bits.data(), kF16, 0), Scalar(1.0));
  EXPECT_EQ(load_scalar(bits.data(), kBF16, 1), Scalar(-3.140625));
}

TEST(Scalar, LoadsFromAnyAddress) {
  alignas(4) const std::array<uint8_t, 5> bytes{0, 0, 0, 0x80, 0x3f};
  EXPECT_EQ(load_scalar(&bytes[1], kF32, 0), Scalar(1.0));
}

TEST(Scalar, IntegersWrap) {
  EXPECT_EQ(integer(kAdd, kI8, {127, 1}), -128);
  EXPECT_EQ(integer(kSub, kU8, {0, 1}), 255);
  EXPECT_EQ(integer(kMul, kI64, {kLeastI64, 3}), kLeastI64);
  EXPECT_EQ(integer(kAbs, kI32, {kLeastI32}), kLeastI32);
  EXPECT_EQ(integer(kNot, kU8, {1}), 254);
  EXPECT_EQ(integer(kNot, kBool, {1}), 0);
}

TEST(Scalar, IntegersDivideTowardZero) {
  EXPECT_EQ(integer(kDiv, kI32, {-7, 2}), -3);
  EXPECT_EQ(integer(kRem, kI32, {-7, 2}), -1);
  EXPECT_EQ(integer(kDiv, kI64, {kLeastI64, -1}), kLeastI64);
  EXPECT_EQ(integer(kRem, kI64, {kLeastI64, -1}), 0);
  EXPECT_THROW(integer(kDiv, kU8, {1, 0}), ZeroDivisionError);
  EXPECT_THROW(integer(kRem, kI64, {1, 0}), ZeroDivisionError);
}

TEST(Scalar, LargeAndNegativeCountsShiftEveryBitOut) {
  EXPECT_EQ(integer(kShl, kI8, {1, 7}), -128);
  EXPECT_EQ(integer(kShl, kI8, {1, 8}), 0);
  EXPECT_EQ(integer(kShl, kI64, {1, -1}), 0);
  EXPECT_EQ(integer(kShr, kI32, {-8, 2}), -2);
  EXPECT_EQ(integer(kShr, kI32, {-8, 32}), -1);
  EXPECT_EQ(integer(kShr, kU8, {255, 200}), 0);
  EXPECT_EQ(integer(kShr, kU64, {-1, 63}), 1);
  EXPECT_EQ(integer(kLt, kU64, {1, -1}), 1);
}

TEST(Scalar, FloatsFollowIeee) {
  EXPECT_EQ(real(kAdd, {0x1p24, 1}), 0x1p24);
  EXPECT_EQ(real(kRound, {2.5}), 2);
  EXPECT_EQ(bits_of(real(kCeil, {-0.5})), bits_of(-0.0));
  EXPECT_EQ(real(kRem, {-7.5, 2}), -1.5);
  EXPECT_EQ(real(kDiv, {-1, 0}), -kInfinity);
  EXPECT_EQ(real(kExp, {1}), 2.71828182845904523536F);
  for (const ScalarOp op : {kMin, kMax}) {
    EXPECT_TRUE(std::isnan(real(op, {kNan, 1})) && std::isnan(real(op, {1, kNan})));
    EXPECT_EQ(bits_of(real(op, {0.0, -0.0})), bits_of(-0.0));
  }
  for (const ScalarOp op : {kEq, kNe, kLt, kLe}) {
    EXPECT_EQ(apply(op, kF32, kBool, std::vector<Scalar>{kNan, kNan}), Scalar(int64_t{op == kNe}));
  }
}

}  // namespace
}  // namespace fusee::test
