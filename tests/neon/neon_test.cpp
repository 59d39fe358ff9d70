#include <cstdlib>

#include "compiler/compile.h"
#include "graph/interpreter.h"
#include "graph/scalar.h"
#include "graph/value.h"
#include "neon/emulator.h"
#include "testing/decoder_cases.h"
#include "testing/graphs.h"
#include "testing/long_sum.h"
#include "testing/random_graph.h"
#include "testing/tensors.h"

namespace fusee::test {
namespace {

class Neon : public ::testing::Test {
 protected:
  void SetUp() override {
    if (can_emulate()) return;
    const char* const missing =
        "NEON's kernels need the packages qemu-user and g++-aarch64-linux-gnu; install them and configure again";
    const char* const ci = std::getenv("CI");  // NOLINT(concurrency-mt-unsafe)
    ASSERT_STRNE(ci, "true") << missing;
    GTEST_SKIP() << missing;
  }

  static Program for_neon(const Module& module, bool fuse = true) {
    return compile(module, {.target = Target::of(Isa::kNeon), .fuse = fuse});
  }
};

TEST_F(Neon, RandomGraphsAgreeWithTheInterpreterFusedAndUnfused) {
  for (const uint64_t seed : seeds(40)) {
    const bool symbolic = seed % 3 == 2;
    const RandomGraph graph = RandomGraph::make(seed, symbolic);
    SCOPED_TRACE(graph.describe());
    const Program fused = for_neon(graph.module);
    const Program unfused = for_neon(graph.module, false);
    std::vector<std::vector<int64_t>> all_sizes{graph.hints()};
    if (symbolic) all_sizes.insert(all_sizes.end(), {{0, 1}, {1, RandomGraph::kLargestSymbol}});
    for (const std::vector<int64_t>& sizes : all_sizes) {
      SCOPED_TRACE("at the sizes " + ::testing::PrintToString(sizes));
      const std::vector<Tensor> inputs = graph.inputs(sizes);
      std::vector<Tensor> outputs;
      ASSERT_NO_THROW(outputs = emulate(fused, inputs, sizes));
      graph.expect_agreement(outputs, interpret(graph.module, inputs, sizes));
      ASSERT_NO_THROW(expect_same_bits(emulate(unfused, inputs, sizes), outputs));
    }
  }
}

TEST_F(Neon, MultipliesNarrowOperands) {
  for (const int rows : {1, 9}) {
    const Module module = module_of(fmt::format(
        R"(a = parameter u8[{0}, 76]; b = parameter i8[76, 21]; y = matmul a, b; output y
           c = parameter bf16[{0}, 38]; d = parameter bf16[38, 21] frozen; z = matmul c, d; output z
           e = parameter bf16[1, {0}, 6]; f = parameter bf16[3, 6, 5]; g = conv e, f window=[3] before=[2]; output g)",
        rows));
    const std::vector<Tensor> inputs = random_inputs(module.main());
    for (const Isa isa : {Isa::kNeon, Isa::kNeonI8mm})
      expect_close(emulate(compile(module, {.target = Target::of(isa)}), inputs, {}), interpret(module, inputs), 1e-5);
  }
}

TEST_F(Neon, RunsADecodersKernelsWithAndWithoutDotProducts) {
  constexpr std::array kNeonIsas{Isa::kNeon, Isa::kNeonDot, Isa::kNeonI8mm};
  for (const uint64_t seed : seeds(36)) {
    const DecoderCase given = seed % 4 == 0 ? random_bounded_attention(seed) : random_quantized_product(seed);
    const Isa isa = kNeonIsas[seed % kNeonIsas.size()];
    SCOPED_TRACE(fmt::format("{} on {}", given.text, to_string(isa)));
    expect_close(emulate(compile(given.module, {.target = Target::of(isa)}), given.inputs, given.sizes),
                 interpret(given.module, given.inputs, given.sizes), 1e-4);
  }
}

TEST_F(Neon, ReadsTheTableOfALongSum) {
  const Module module = long_sum_module(40);
  const std::vector<int64_t> sizes = hints_of(module.main().symbols);
  const std::vector<Tensor> inputs = random_inputs(module.main(), 0, sizes);
  expect_same_bits(emulate(for_neon(module), inputs, sizes), interpret(module, inputs, sizes));
}

/// Two tensors that hold each pair of awkward values.
std::vector<Tensor> awkward_pairs(DType dtype) {
  const std::vector<Scalar> values = awkward_values(dtype);
  const int64_t count = std::ssize(values);
  std::vector pairs(2, Tensor::zeros(dtype, {count * count}));
  for (int64_t i = 0; i < count * count; ++i) {
    store_scalar(pairs[0].bytes.data(), dtype, i, values[i / count]);
    store_scalar(pairs[1].bytes.data(), dtype, i, values[i % count]);
  }
  return pairs;
}

/// Takes two tensors, and gives one output for each op on them and each cast.
Graph every_op(const Type& type) {
  Builder builder;
  const Value a = builder.parameter("a", type);
  const Value b = builder.parameter("b", type);
  for (const DType dtype : kDTypes) builder.output(fmt::format("cast to {}", to_string(dtype)), cast(a, dtype));
  builder.output("select", select(cast(b, DType::kBool), a, b));
  for (const ScalarOpInfo& scalar : scalar_ops()) {
    const ScalarOp op = scalar.op;
    if (!scalar.accepts(type.dtype) || op == ScalarOp::kCast || op == ScalarOp::kBitCast || op == ScalarOp::kSelect)
      continue;
    std::vector operands{a, can_fault(op, type.dtype) ? select(equal(b, 0), 1, b) : b};
    operands.resize(scalar.arity);
    builder.output(std::string(scalar.name), elementwise(op, operands));
  }
  return builder.finish();
}

TEST_F(Neon, EveryScalarOpAgreesWithTheInterpreterInEveryDType) {
  for (const DType dtype : kDTypes) {
    const std::vector<Tensor> inputs = awkward_pairs(dtype);
    const Graph graph = every_op({dtype, {inputs[0].numel()}});
    const std::vector<Tensor> outputs = emulate(for_neon({{graph}}), inputs);
    const std::vector<Tensor> expected = interpret(graph, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      SCOPED_TRACE(fmt::format("{} of {}", graph.outputs[i].name, to_string(dtype)));
      const auto* elementwise = graph[graph.outputs[i].node].as<op::Elementwise>();
      if (elementwise && elementwise->op >= ScalarOp::kExp) {
        expect_close(outputs[i], expected[i], 4 * (dtype == DType::kF32 ? 0x1p-23 : 0x1p-52));
      } else {
        expect_same_bits(outputs[i], expected[i]);
      }
    }
  }
}

TEST_F(Neon, KernelsReportFaults) {
  const Program program =
      for_neon(module_of("x = parameter i64[3]; i = parameter i64[3]; g = gather x, i; y = div x, g; output y"));
  const auto run = [&](const std::vector<double>& indices) {
    return emulate(program, std::vector{tensor(DType::kI64, {3}, {8, 0, -2}), tensor(DType::kI64, {3}, indices)})[0];
  };
  EXPECT_EQ(values_of(run({2, 0, 2})), (std::vector<double>{-4, 0, 1}));
  EXPECT_THAT([&] { run({0, 0, 7}); }, throws<IndexError>("bad index 7"));
  EXPECT_THROW(run({0, 0, 1}), ZeroDivisionError);
}

}  // namespace
}  // namespace fusee::test
