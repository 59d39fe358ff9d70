// Sizes that cross the kernels' blocks, which random graphs are too small to reach often.
#include <gmock/gmock.h>

#include "compiler/compilation.h"
#include "compiler/harness.h"
#include "graph/interpreter.h"
#include "testing/graphs.h"
#include "testing/long_sum.h"
#include "testing/tensors.h"

namespace fusee::test {
namespace {

/// The text gives y, and may use the symbol n, whose hint is the first of `lengths`.
void expect_right(const std::string& text, const std::vector<int64_t>& lengths, double tolerance,
                  const std::vector<Target>& targets = runnable_targets()) {
  const Module module = module_of(fmt::format("symbol n = {}\n{}\noutput y", lengths[0], text));
  std::vector<std::vector<Tensor>> inputs;
  std::vector<std::vector<Tensor>> expected;
  for (const int64_t& length : lengths) {
    inputs.push_back(random_inputs(module.main(), 0, {&length, 1}));
    expected.push_back(interpret(module, inputs.back(), {&length, 1}));
  }
  for (const Target& target : targets) {
    const Executable fused(compile(module, {.target = target}));
    const Executable unfused(compile(module, {.target = target, .threads = 5, .fuse = false}));
    for (size_t i = 0; i < lengths.size(); ++i) {
      SCOPED_TRACE(fmt::format("{}, with n = {}:\n{}", describe(target), lengths[i], text));
      const std::vector<Tensor> outputs = fused(inputs[i], {&lengths[i], 1});
      expect_close(outputs, expected[i], tolerance);
      expect_same_bits(run_guarded(unfused, inputs[i], {&lengths[i], 1}, 5), outputs);
    }
  }
}

// A tolerance grows with the number of terms in a sum, as its rounding does.
TEST(Large, MatMul) {
  for (const std::string frozen : {"", " frozen"}) {
    expect_right("x = parameter f32[n, 2051]; w = parameter f32[2051, 333]" + frozen + "; p = matmul x, w; y = abs p",
                 {67, 1, 130}, 3e-4);
  }
  expect_right("x = parameter f32[3, n]; w = parameter f32[n, 21]; y = matmul x, w", {5000, 0, 1, 4097}, 5e-4);
  expect_right("x = parameter f64[n, 70001]; w = parameter f64[70001, 3]; y = matmul x, w", {2, 1}, 1e-11);
  expect_right("x = parameter f32[1500, 300] frozen; w = parameter f32[300, n]; y = matmul x, w", {9, 1, 70}, 5e-5);
}

TEST(Large, AShortSumEndsInRegisters) {
  for (const std::string rows : {"n", "77", "133"}) {
    for (const std::string frozen : {"", " frozen"}) {
      expect_right(fmt::format("x = parameter f32[{0}, 23]; w = parameter f32[23, 80]{1}; r = parameter f32[{0}, 80]\n"
                               "p = matmul x, w; s = add p, r; y = abs s",
                               rows, frozen),
                   {67, 1}, 1e-5);
    }
  }
}

TEST(Large, TransposedLeftSide) {
  expect_right(
      "x = parameter f32[n, 203]; t = view x shape=[203, n] strides=[1, 203]; w = parameter f32[n, 45]; y = matmul t, "
      "w",
      {801, 0, 1, 9}, 2e-4);
  expect_right(
      "x = parameter f64[2, 70, n]; t = view x shape=[2, n, 70] strides=[70 * n, 1, n]; w = parameter f64[2, 70, 19]\n"
      "y = matmul t, w",
      {133, 1, 2, 7, 400}, 1e-12);
}

TEST(Large, ColumnSums) {
  expect_right("x = parameter f32[n, 1, 784]; w = parameter f32[n, 784, 401]; y = matmul x, w", {1, 2}, 1e-4);
  expect_right("x = parameter f32[n, 1568, 100]; y = reduce x kind=sum axes=[1]", {2, 1}, 1e-4);
  expect_right("x = parameter f32[n, 49, 72]; y = reduce x kind=max axes=[0, 1]", {40, 1}, 0);
}

TEST(Large, MirroredFilter) {
  expect_right(
      "x = parameter f32[1, n, 9, 20]; w = parameter f32[20, 35, 3, 3]\n"
      "v = view w shape=[3, 3, 20, 35] strides=[-3, -1, 315, 9] offset=8; y = conv x, v window=[3, 3]",
      {8, 3}, 5e-5);
}

TEST(Large, Conv) {
  expect_right(
      "x = parameter f32[1, n, 29, 130]; w = parameter f32[3, 3, 130, 150] frozen\n"
      "y = conv x, w window=[3, 3] before=[1, 1] after=[1, 1]",
      {14, 1}, 2e-4);
  expect_right(
      "x = parameter f32[2, n, 61, 3]; w = parameter f32[7, 7, 3, 40] frozen\n"
      "y = conv x, w window=[7, 7] strides=[2, 2] before=[3, 3] after=[3, 3]",
      {64, 1}, 2e-5);
  expect_right(
      "x = parameter f32[2, 15, n, 299]; w = parameter f32[5, 5, 1, 299]\n"
      "y = conv x, w window=[5, 5] strides=[1, 2] before=[2, 2] after=[2, 2] groups=299",
      {45, 1, 2}, 1e-5);
}

TEST(Large, Winograd) {
  const auto conv = [](const std::string& input, int channels, int outputs, const std::string& padding) {
    return fmt::format(
        "x = parameter f32[{0}, {1}]; w = parameter f32[3, 3, {1}, {2}] frozen\n"
        "y = conv x, w window=[3, 3] {3}",
        input, channels, outputs, padding);
  };
  expect_right(conv("2, n, n + 3", 37, 70, "before=[1, 1] after=[1, 1]"), {30, 1, 4, 9}, 3e-4);
  expect_right(conv("n, 7, 7", 64, 33, "before=[1, 1] after=[1, 1]"), {3, 1, 0}, 3e-4);
  expect_right(conv("n, 15, 18", 32, 48, "before=[0, 3] after=[2, 0]"), {1, 2}, 3e-4);
}

TEST(Large, Pairs) {
  for (const std::string frozen : {"", " frozen"}) {
    expect_right("x = parameter i32[n, 1027]; w = parameter i32[1027, 77]" + frozen + "; y = matmul x, w pairs",
                 {67, 1, 4}, 0, targets_with_dot_products());
    expect_right("x = parameter i32[1, n, 9, 10]; w = parameter i32[3, 2, 5, 36]" + frozen +
                     "\ny = conv x, w window=[3, 2] before=[1, 1] groups=2 pairs",
                 {8, 2}, 0);
  }
}

TEST(Large, NarrowOperands) {
  for (const auto& [left, right] : {std::pair("bf16", "bf16"), std::pair("u8", "i8")}) {
    const auto expect = [&, left = left, right = right](const std::string& text, const std::vector<int64_t>& lengths) {
      expect_right(fmt::format(fmt::runtime(text), left, right) + "; y = matmul x, w", lengths,
                   left == std::string_view("u8") ? 0 : 2e-4, targets_with_dot_products());
    };
    // With few rows the tile reads the narrow words themselves on every ISA.
    for (const std::string rows : {"n", "2"}) {
      const std::string x = "x = parameter {0}[" + rows + ", 1636]; ";
      expect(x + "w = parameter {1}[1636, 45] frozen", {67, 1});
      expect(x + "w = parameter {1}[1636, 45]", {13});
      expect(x + "t = parameter {1}[45, 1637]; w = view t shape=[1636, 45] strides=[1, 1637] offset=1", {13});
    }
    expect(
        "t = parameter {0}[3, 4 * n, 7]; x = view t shape=[3, 7, 4 * n] strides=[28 * n, 1, 7]\n"
        "u = parameter {1}[3, 4 * n, 40]; w = view u shape=[3, 4 * n, 20] strides=[160 * n, 40, 2]",
        {9, 0, 1, 200});
  }
}

TEST(Large, EachIsaWithDotProductsUsesThemAndKeepsItsTileInRegisters) {
  for (const auto& [isa, operands, instruction] :
       {std::tuple(Isa::kAvx512Bf16, "bf16[128, 768]; w = parameter bf16", "vdpbf16ps"),
        std::tuple(Isa::kAvx512Vnni, "u8[128, 768]; w = parameter i8", "vpdpbusd"),
        std::tuple(Isa::kAvx2Vnni, "u8[128, 768]; w = parameter i8", "{vex}\tvpdpbusd")}) {
    const Module module =
        module_of(fmt::format("x = parameter {}[768, 768] frozen; y = matmul x, w; output y", operands));
    const std::string assembly = Compilation(module, {.target = Target::of(isa)}).kernel_texts()[0].assembly;
    const size_t first = assembly.find(instruction);
    ASSERT_NE(first, std::string::npos) << assembly;
    const std::string inner_loop = assembly.substr(first, assembly.find("\tj", first) - first);
    EXPECT_THAT(inner_loop, ::testing::Not(::testing::HasSubstr("(%rsp)")));
  }
}

TEST(Large, Attention) {
  const std::string keys = "k = parameter f32[1, n, 1, 20]; v = parameter f32[1, n, 1, 70]\n";
  expect_right(keys + "q = parameter f32[1, n, 2, 20]; y = attention q, k, v causal", {577, 64, 513}, 1e-5);
  // The mask hides the first 600 keys, which are more than a block.
  expect_right(keys + R"(
    q = parameter f32[1, 9, 2, 20]
    zero = constant f32 0; hidden = constant f32 -inf
    open = view zero shape=[1, 2, 9, n - 600] strides=[0, 0, 0, 0]
    mask = pad open, hidden before=[0, 0, 0, 600] after=[0, 0, 0, 0]
    y = attention q, k, v, mask)",
               {1100, 600, 1024}, 1e-5);
}

TEST(Large, AttentionOverAFixedLengthThatEndsInANarrowerTile) {
  for (const auto& [keys, width] : {std::pair(77, 64), std::pair(97, 70), std::pair(33, 112), std::pair(5, 80)}) {
    for (const char* causal : {"", " causal"}) {
      expect_right(fmt::format(R"(q = parameter f32[1, {0}, 2, 20]; k = parameter f32[1, {0}, 1, 20]
        v = parameter f32[1, {0}, 1, {1}]; y = attention q, k, v{2})",
                               keys, width, causal),
                   {1}, 1e-5);
    }
  }
}

TEST(Large, StridedLanesInATailOfAFixedLength) {
  for (const int columns : {3, 7, 21}) {
    expect_right(fmt::format("x = parameter f32[{0}, n]; y = view x shape=[n, {0}] strides=[1, n]", columns), {40, 1},
                 0);
    expect_right(fmt::format("x = parameter u8[n, {0}]; y = view x shape=[{0}, n] strides=[1, {0}]", columns), {40, 1},
                 0);
  }
}

TEST(Large, WeightsArePackedWhileTheirReservedMemoryIsStillBeingFilledIn) {
  const Module module =
      module_of("x = parameter f32[2, 2100]; w = parameter f32[2100, 2100] frozen; y = matmul x, w; output y");
  const Executable executable(compile(module));
  const std::vector<Tensor> inputs = random_inputs(module.main());
  const std::vector<const void*> addresses{inputs[0].bytes.data(), inputs[1].bytes.data()};
  const std::shared_ptr<const Prepared> reserved = executable.reserve();
  ASSERT_NE(reserved, nullptr);
  ASSERT_EQ(executable.prepare(addresses, {}, reserved), reserved);
  Tensor output = Tensor::zeros(DType::kF32, {2, 2100});
  executable.run({}, addresses, reserved.get(), std::vector<void*>{output.bytes.data()}, {});
  expect_same_bits(output, executable(inputs)[0]);
}

TEST(Large, Reductions) {
  expect_right("x = parameter f32[n]; y = reduce x kind=sum axes=[0]", {300'007, 0, 1, 65'536}, 1e-4);
  expect_right("x = parameter i32[n, 3]; y = reduce x kind=sum axes=[0]", {100'003, 0, 1}, 0);
  expect_right("x = parameter f64[2, 100003, n]; y = reduce x kind=max axes=[1]", {1, 2}, 0);
}

TEST(Large, ASumOfManySymbols) {
  const Module module = long_sum_module(40);
  for (const Target& target : runnable_targets()) {
    const Executable executable(compile(module, {.target = target}));
    for (const std::vector<int64_t>& sizes : {hints_of(module.main().symbols), std::vector<int64_t>(40, 5)}) {
      const std::vector<Tensor> inputs = random_inputs(module.main(), 0, sizes);
      expect_same_bits(run_guarded(executable, inputs, sizes, 2), interpret(module, inputs, sizes));
    }
  }
}

}  // namespace
}  // namespace fusee::test
