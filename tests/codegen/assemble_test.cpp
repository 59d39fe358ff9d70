#include <gtest/gtest.h>

#include <array>
#include <thread>

#include "codegen/op_kernel.h"

namespace fusee::codegen {
namespace {

using enum DType;

class Assemble : public ::testing::TestWithParam<Isa> {};

TEST_P(Assemble, GivesTheSameCodeWhateverTheThreadHasCompiledBefore) {
  const std::array<OpCase, 1> narrow{{{ScalarOp::kCast, kF32, kBF16, 8}}};
  const std::array<OpCase, 1> other{{{ScalarOp::kExp, kF32, kF32, 16}}};
  KernelImage first;
  std::thread([&] { first = assemble_cases(GetParam(), narrow); }).join();
  assemble_cases(GetParam(), other);
  EXPECT_EQ(assemble_cases(GetParam(), narrow).bytes, first.bytes);
}

INSTANTIATE_TEST_SUITE_P(Isas, Assemble, ::testing::ValuesIn(isas_where_host_runs()), isa_name);

}  // namespace
}  // namespace fusee::codegen
