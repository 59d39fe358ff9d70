#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "codegen/op_kernel.h"
#include "testing/random.h"

namespace fusee::codegen {
namespace {

using enum DType;
using enum ScalarOp;

constexpr int kWidest = 32;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

uint64_t seed() { return test::seeds(1).front(); }

std::vector<Scalar> edge_values(DType dtype) {
  std::vector<Scalar> values;
  if (is_float(dtype)) {
    for (const double x : {0.0, 0x1p-1074, 0x1p-149, 0x1p-126, 0x1p-25, 0.5, 1.0, 1.5, 2.5, 300.7, 40000.0, 65520.0,
                           0x1p31 - 0.5, 0x1p31, 0x1p32 + 5, 0x1p63, 0x1.fffffep127, kInfinity, kNan}) {
      values.insert(values.end(), {x, -x});
    }
  } else {
    for (const int64_t x : {0, 1, 2, 3, 7}) values.insert(values.end(), {x, -x});
    for (const int bits : {8, 16, 32, 64}) {
      const int64_t largest = std::numeric_limits<int64_t>::max() >> (64 - bits);
      values.insert(values.end(), {bits - 1, bits, largest, -largest - 1});
    }
    // Just above a tie between two f32s, and exactly on it if rounded to f64 first.
    values.emplace_back((int64_t{1} << 60) + (int64_t{1} << 36) + 1);
  }
  return values;
}

/// Any bits, or a number of everyday size.
Scalar random_value(DType dtype, test::Random& random) {
  const uint64_t bits = random.bits();
  return random.chance(0.5) ? load_scalar(&bits, dtype, 0) : random.real(-12, 12);
}

/// Every pair of edge values in the last two columns, and then random values.
std::vector<Column> make_operands(const OpCase& c) {
  const int arity = info(c.op).arity;
  const std::vector<Scalar> edges = edge_values(c.dtype);
  const auto count = std::ssize(edges);
  const int64_t edge_rows = arity == 1 ? count : count * count;
  const int64_t rows = (edge_rows / kWidest + 8) * kWidest;
  test::Random random(seed());
  std::vector<Column> columns;
  for (int k = 0; k < arity; ++k) {
    Column& column = columns.emplace_back(c.operand_dtype(k), rows);
    for (int64_t i = 0; i < rows; ++i) {
      const bool is_edge = i < edge_rows && k >= arity - 2;
      column.set(i, is_edge ? edges[k == arity - 1 ? i % count : i / count] : random_value(c.operand_dtype(k), random));
    }
  }
  return columns;
}

Fault fault_of(const OpCase& c) { return c.op == kCheck ? Fault::kBadValue : Fault::kZeroDivisor; }

/// Every op on every dtype that it accepts.
std::vector<OpCase> all_cases(int lanes) {
  std::vector<OpCase> cases;
  for (const ScalarOpInfo& op : scalar_ops()) {
    for (const DType dtype : kDTypes) {
      if (!op.accepts(dtype)) continue;
      for (const DType result : kDTypes) {
        if (op.op == kCast || result == (op.compares() ? kBool : dtype)) cases.push_back({op.op, dtype, result, lanes});
      }
    }
  }
  return cases;
}

/// Less than a register, one register of f32, and several.
std::vector<int> vector_widths(Isa isa) {
  const int register_lanes = Target::of(isa).vector_bytes / size_of(kF32);
  return {2, register_lanes, std::min(4 * register_lanes, kWidest)};
}

/// What row i of the columns means to the case.
std::vector<Scalar> operands_at(const OpCase& c, std::span<const Column> columns, int64_t i) {
  std::vector<Scalar> operands;
  operands.reserve(columns.size());
  for (int k = 0; k < std::ssize(columns); ++k) {
    const bool is_scalar = c.scalar_operand == k;
    operands.push_back(is_scalar && c.constant ? fusee::convert(*c.constant, c.operand_dtype(k))
                                               : columns[k][is_scalar ? i - i % c.lanes : i]);
  }
  return operands;
}

std::string show(std::span<const Scalar> values) {
  std::string text;
  for (const Scalar& value : values) text += std::visit([](auto x) { return fmt::format(" {}", x); }, value);
  return text;
}

/// Exact but for the special functions of f32, whose reference is computed in f64.
bool agrees(const OpCase& c, std::span<const Scalar> operands, Scalar value) {
  if (c.op < kExp || c.dtype != kF32) return identical(value, apply(c.op, c.dtype, c.result, operands));
  return ulp_error(static_cast<float>(std::get<double>(value)), std::get<double>(apply(c.op, kF64, kF64, operands))) <=
         4;
}

/// Checks each case against the reference, and returns its results.
std::vector<Column> check_cases(Isa isa, const std::vector<OpCase>& cases) {
  const OpKernel kernel(isa, cases);
  std::map<std::pair<DType, int>, std::vector<Column>> inputs;
  std::vector<Column> results;
  for (size_t index = 0; index < cases.size(); ++index) {
    const OpCase& c = cases[index];
    std::vector<Column>& columns = inputs[{c.dtype, info(c.op).arity}];
    if (columns.empty()) columns = make_operands(c);
    const OpKernel::Outcome outcome = kernel.run(index, columns);
    results.push_back(outcome.values);
    Fault fault = Fault::kNone;
    for (int64_t i = 0; i < outcome.values.size(); ++i) {
      const std::vector<Scalar> operands = operands_at(c, columns, i);
      const Scalar value = outcome.values[i];
      if (can_fault(c.op, c.dtype) && operands[1] == Scalar{0}) {
        fault = fault_of(c);
      } else if (!agrees(c, operands, value)) {
        ADD_FAILURE() << c.describe() << ":" << show(operands) << " gives" << show({&value, 1}) << "; seed " << seed();
        break;
      }
    }
    EXPECT_EQ(outcome.fault, fault) << c.describe();
  }
  return results;
}

class ScalarOps : public ::testing::TestWithParam<Isa> {};
class ForeignScalarOps : public ScalarOps {};

TEST_P(ForeignScalarOps, AssembleWithNoUndefinedSymbol) {
  EXPECT_NO_THROW(assemble_cases(GetParam(), all_cases(1)));
  for (const int lanes : vector_widths(GetParam())) EXPECT_NO_THROW(assemble_cases(GetParam(), all_cases(lanes)));
}

TEST_P(ScalarOps, MatchTheReferenceWithTheSameBitsAtEveryWidth) {
  const std::vector<Column> scalars = check_cases(GetParam(), all_cases(1));
  for (const int lanes : vector_widths(GetParam())) {
    const std::vector<OpCase> cases = all_cases(lanes);
    const std::vector<Column> vectors = check_cases(GetParam(), cases);
    for (size_t index = 0; index < cases.size(); ++index) {
      for (int64_t i = 0; i < scalars[index].size(); ++i) {
        ASSERT_TRUE(identical(vectors[index][i], scalars[index][i])) << cases[index].describe() << ", row " << i;
      }
    }
  }
}

TEST_P(ScalarOps, MixScalarsWithVectors) {
  std::vector<OpCase> cases;
  for (OpCase c : all_cases(4)) {
    if (info(c.op).arity == 1) continue;
    for (int k = 0; k < info(c.op).arity; ++k) {
      c.scalar_operand = k;
      cases.push_back(c);
    }
  }
  check_cases(GetParam(), cases);
}

TEST_P(ScalarOps, GiveTheSameResultsForConstantOperands) {
  std::vector<OpCase> cases;
  const auto add = [&](ScalarOp op, DType dtype, std::initializer_list<Scalar> constants) {
    for (const Scalar& constant : constants) {
      for (int k = 0; k < info(op).arity; ++k) cases.push_back({op, dtype, dtype, 4, k, constant});
    }
  };
  for (const ScalarOp op : {kMin, kMax}) {
    for (const DType dtype : {kF32, kF64}) add(op, dtype, {0.0, -0.0, 1.5, -kInfinity, kNan});
  }
  for (const ScalarOp op : {kAdd, kSub, kMul, kDiv}) add(op, kF32, {0.0, -0.0, 3.0});
  for (const ScalarOp op : {kDiv, kRem, kShl, kShr}) {
    for (const DType dtype : {kU8, kI32, kI64}) add(op, dtype, {0, -1, 7, 64, std::numeric_limits<int64_t>::min()});
  }
  for (const DType to : {kU8, kI32, kI64, kF16, kBF16}) {
    for (const double x : {kNan, 0x1p63, -300.7, 0x1p-20}) cases.push_back({kCast, kF32, to, 4, 0, x});
  }
  check_cases(GetParam(), cases);
}

TEST_P(ScalarOps, FaultOnlyInActiveLanes) {
  std::vector<OpCase> cases;
  for (const int lanes : {1, 8}) {
    for (OpCase c : all_cases(lanes)) {
      c.masked = true;
      if (can_fault(c.op, c.dtype)) cases.push_back(c);
    }
  }
  const OpKernel kernel(GetParam(), cases);
  for (size_t index = 0; index < cases.size(); ++index) {
    const OpCase& c = cases[index];
    for (int zero_lane = 0; zero_lane < 8; ++zero_lane) {
      std::vector<Column> columns = {{c.dtype, 8}, {c.dtype, 8}, {kBool, 8}};
      for (int i = 0; i < 8; ++i) columns[1].set(i, i == zero_lane ? 0 : 5);
      for (int i = 0; i < 8; ++i) columns[2].set(i, i == zero_lane ? 0 : 1);
      EXPECT_EQ(kernel.run(index, columns).fault, Fault::kNone) << c.describe();
      columns[2].set(zero_lane, 1);
      EXPECT_EQ(kernel.run(index, columns).fault, fault_of(c)) << c.describe();
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Isas, ScalarOps, ::testing::ValuesIn(isas_where_host_runs()), isa_name);
INSTANTIATE_TEST_SUITE_P(Isas, ForeignScalarOps, ::testing::ValuesIn(isas_where_host_runs(false)), isa_name);

}  // namespace
}  // namespace fusee::codegen
