// Each family of kernels against the interpreter, at sizes that take several blocks, and with any config.
#include <gtest/gtest.h>

#include <numeric>

#include "compiler/lower.h"
#include "cuda/backend.h"
#include "cuda/harness.h"
#include "graph/interpreter.h"
#include "graph/scalar.h"
#include "graph/value.h"
#include "testing/decoder_cases.h"
#include "testing/graphs.h"
#include "testing/random_graph.h"
#include "testing/tensors.h"

namespace fusee::test {
namespace {

Program program_of(Schedule chosen, const Graph& graph, const cuda::Backend& backend) {
  chosen.fit_steps(backend);
  Program program{
      .isa = Isa::kSm80, .symbols = graph.symbols, .prepare = {.inputs = chosen.plan.inputs}, .run = chosen.plan};
  for (const Kernel& kernel : chosen.kernels) program.kernels.push_back(backend.generate(kernel).image);
  return program;
}

/// With some fusions reversed, and with configs a few steps from the default ones.
Program with_other_choices(const Module& module, Random& random) {
  gpu();
  const cuda::Backend backend(0, hints_of(module.main().symbols));
  const Graph graph = run_passes(flatten(module, false), backend);
  FusionPolicy policy;
  for (const FusionCandidate& candidate : schedule(graph, backend).candidates) {
    if (random.chance(candidate.fused ? 0.15 : 0.75)) policy.verdicts[candidate.site()] = !candidate.fused;
  }
  Schedule chosen = schedule(graph, backend, policy);
  for (Kernel& kernel : chosen.kernels) {
    EXPECT_TRUE(kernel.with_config(kernel.config_text())) << kernel.config_text();
    for (int step = 0; step < 6; ++step)
      kernel = kernel.with_config(random.pick(backend.neighbours(kernel)).config_text()).value();
  }
  return program_of(std::move(chosen), graph, backend);
}

/// Each gives y, and has a size N.
const auto kBodies = std::to_array<std::string_view>({
    "x = parameter f32[N, 300]; y = exp x",
    R"(x = parameter bf16[N, 64]; a = view x shape=[N, 32] strides=[64, 1] offset=32; b = view x shape=[N, 32] strides=[64, 1]
       c = concat a, b axis=1; y = cast c to=f32)",
    "x = parameter bf16[72, N]; y = view x shape=[N, 72] strides=[1, N]",
    "x = parameter f32[5, N]; e = exp x; s = reduce e kind=sum axes=[1]; t = view s shape=[5, N] strides=[1, 0]; y = "
    "div e, t",
    "x = parameter f64[3, 9*N]; e = exp x; s = reduce e kind=max axes=[1]; t = view s shape=[3, 9*N] strides=[1, 0]; y "
    "= sub e, t",
    R"(x = parameter f32[3, 40*N]; e = tanh x; s = reduce e kind=sum axes=[1]; t = view s shape=[3, 40*N] strides=[1, 0]
       f = view e shape=[3, 40*N] strides=[40*N, -1] offset=40*N - 1; y = div f, t)",
    "x = parameter f32[900*N]; y = reduce x kind=sum axes=[0]",
    "x = parameter f32[3*N, 44]; y = reduce x kind=sum axes=[0]",
    "x = parameter i32[2, 3*N]; y = reduce x kind=min axes=[1]",
    "x = parameter f32[N, 70]; y = scan x kind=sum axis=0",
    "x = parameter f32[3, N]; y = scan x kind=sum axis=1",
    "x = parameter i8[3, 3*N]; y = sort x descending",
    R"(x = parameter f32[2, 9, 5]; i = parameter i64[2, N, 5]; u = parameter f32[2, N, 5]; y = scatter x, i, u combine)",
    "x = parameter f32[N, 52]; w = parameter f32[52, 70]; p = matmul x, w; y = tanh p",
    "x = parameter f64[2, 33, N]; w = parameter f64[2, N, 40]; y = matmul x, w",
    "x = parameter bf16[N, 72]; w = parameter bf16[72, 136]; p = matmul x, w; y = abs p",
    R"(a = parameter f16[50, N]; b = parameter f16[48, 50]; x = view a shape=[N, 50] strides=[1, N]
       w = view b shape=[50, 48] strides=[1, 50]; y = matmul x, w)",
    R"(a = parameter bf16[2*N, 40]; b = parameter bf16[48, 2*N]; x = view a shape=[40, 2*N] strides=[1, 40]
       w = view b shape=[2*N, 48] strides=[1, 2*N]; y = matmul x, w)",
    R"(x = parameter f16[9, 24*N]; b = parameter f16[20, 24*N]; w = view b shape=[24*N, 20] strides=[1, 24*N]
       y = matmul x, w)",
    R"(a = parameter f16[1, 3, N, 16]; b = parameter f16[24, 16, 3, 3]; x = cast a to=f32; c = cast b to=f32
       w = view c shape=[3, 3, 16, 24] strides=[3, 1, 9, 144]; y = conv x, w window=[3, 3] before=[1, 1] after=[1, 1])",
    "x = parameter f32[5, 130*N]; w = parameter f32[130*N, 3]; y = matmul x, w",
    "x = parameter f32[1, 4*N]; w = parameter f32[4*N, 40]; y = matmul x, w",
    "x = parameter i32[N, 30]; w = parameter i32[30, 50]; y = matmul x, w pairs",
    "x = parameter u8[N, 60]; w = parameter i8[60, 50]; y = matmul x, w",
    R"(x = parameter f32[1, 3, N, 8]; w = parameter f32[3, 3, 4, 10]
       y = conv x, w window=[3, 3] before=[1, 1] after=[1, 1] strides=[1, 2] groups=2)",
    R"(x = parameter f32[1, 3, N, 12]; w = parameter f32[3, 3, 1, 12]
       y = conv x, w window=[3, 3] before=[1, 1] after=[1, 1] groups=12)",
    R"(q = parameter f32[1, N, 2, 20]; k = parameter f32[1, 36, 1, 20]; v = parameter f32[1, 36, 1, 8]
       y = attention q, k, v scale=0.3 causal)",
});

TEST(GpuKernels, AgreeWithTheInterpreterAndHaveTheSameBitsWithAnyConfig) {
  for (const uint64_t seed : seeds(3 * kBodies.size())) {
    Random random(seed);
    // The rounds through the bodies have a size that is a multiple of any vector, one that is not, and a symbol.
    const int round = static_cast<int>(seed / kBodies.size() % 3);
    std::string text(kBodies[seed % kBodies.size()]);
    while (text.find('N') != std::string::npos) text.replace(text.find('N'), 1, std::array{"104", "77", "n"}[round]);
    const Module module = module_of((round == 2 ? "symbol n = 96;" : "") + text + "; output y");
    SCOPED_TRACE(fmt::format("seed {}: {}", seed, text));
    const Program usual = compile_for_gpu(module);
    const Program changed = with_other_choices(module, random);
    for (const int64_t size : round == 2 ? std::vector<int64_t>{80, random.between(1, 140)} : std::vector<int64_t>{0}) {
      const std::vector<int64_t> sizes(module.main().symbols.size(), size);
      const std::vector<Tensor> inputs = random_inputs(module.main(), seed, sizes);
      const std::vector<Tensor> outputs = run_on_gpu(usual, inputs, sizes);
      expect_close(outputs, interpret(module, inputs, sizes), 1e-4);
      expect_same_bits(run_on_gpu(changed, inputs, sizes), outputs);
    }
  }
}

TEST(GpuKernels, HaveTheSameBitsWithAnyChoicesInRandomGraphs) {
  for (const uint64_t seed : seeds(30)) {
    const RandomGraph source = RandomGraph::make(seed, seed % 3 == 0);
    SCOPED_TRACE(source.describe());
    Random random(seed);
    std::vector<int64_t> sizes = source.hints();
    for (int64_t& size : sizes) size = random.between(0, RandomGraph::kLargestSymbol);
    const std::vector<Tensor> inputs = source.inputs(sizes);
    expect_same_bits(run_on_gpu(with_other_choices(source.module, random), inputs, sizes),
                     run_on_gpu(compile_for_gpu(source.module, {.freeze = false}), inputs, sizes));
  }
}

TEST(GpuKernels, RunQuantizedProductsAndBoundedAttention) {
  for (const uint64_t seed : seeds(32)) {
    const DecoderCase given = seed % 2 == 0 ? random_quantized_product(seed) : random_bounded_attention(seed);
    SCOPED_TRACE(given.text);
    expect_close(run_on_gpu(compile_for_gpu(given.module), given.inputs, given.sizes),
                 interpret(given.module, given.inputs, given.sizes), 1e-4);
  }
}

TEST(GpuKernels, ScanInIndexOrder) {
  const Module module = module_of("x = parameter f64[3, 300]; y = scan x kind=sum axis=1; output y");
  const std::vector<Tensor> inputs = random_inputs(module.main());
  expect_same_bits(run_on_gpu(compile_for_gpu(module), inputs), interpret(module, inputs));
}

TEST(GpuKernels, TakeASizeThatIsTheSumOfManySymbols) {
  Builder builder;
  std::vector<Value> pieces;
  for (int i = 0; i < 20; ++i)
    pieces.push_back(
        builder.parameter(fmt::format("x{}", i), {DType::kF32, {builder.symbol(fmt::format("n{}", i), 3)}}));
  builder.output("y", reduce(ReduceKind::kSum, concat(pieces, 0), {0}));
  Module module;
  module.functions.push_back(builder.finish());
  std::vector<int64_t> sizes(pieces.size());
  std::iota(sizes.begin(), sizes.end(), 0);
  const std::vector<Tensor> inputs = random_inputs(module.main(), 0, sizes);
  expect_close(run_on_gpu(compile_for_gpu(module), inputs, sizes), interpret(module, inputs, sizes));
}

TEST(GpuKernels, KeepWeightsNarrow) {
  for (const std::string_view rows : {"1", "3", "40", "n"}) {
    const Program program = compile_for_gpu(module_of(fmt::format(R"(symbol n = 1
      x = parameter f32[{}, 256]; c = parameter u8[512, 128] frozen; s = parameter f32[512, 8] frozen
      w = dequantize c, s bits=4 block=32; t = view w shape=[256, 512] strides=[1, 256]; y = matmul x, t
      h = parameter f16[256, 512] frozen; f = cast h to=f32; z = matmul x, f; output y, z)",
                                                                  rows)));
    constexpr int64_t kExpandedBytes = int64_t{256} * 512 * 4;
    for (const Port& port : program.prepare.outputs) EXPECT_LT(port.type.bytes().constant(), kExpandedBytes) << rows;
    for (const Dim& bytes : program.run.slot_bytes)
      EXPECT_LT(bytes.evaluate(std::array{int64_t{1}}), kExpandedBytes) << rows;
  }
}

TEST(GpuKernels, KeepWeightsNarrowInLongSums) {
  for (const int depth : {1440, 1184, 11008}) {
    const Module module = module_of(fmt::format(R"(x = parameter f32[9, {0}]; c = parameter u8[16, {1}] frozen
      s = parameter f32[16, {2}] frozen; w = dequantize c, s bits=4 block=32
      t = view w shape=[{0}, 16] strides=[1, {0}]; y = matmul x, t; output y)",
                                                depth, depth / 2, depth / 32));
    const Program program = compile_for_gpu(module);
    for (const Port& port : program.prepare.outputs) EXPECT_LT(port.type.bytes().constant(), 16 * depth) << depth;
    const std::vector<Tensor> inputs = random_inputs(module.main());
    expect_close(run_on_gpu(program, inputs), interpret(module, inputs), 1e-4);
  }
}

TEST(GpuKernels, ConvertVectorsOfEveryWidthBetweenAllDtypes) {
  gpu();
  const cuda::Backend backend(0, {});
  for (const DType from : kDTypes) {
    Builder builder;
    const Value x = builder.parameter("x", {from, {32}});
    for (const DType to : kDTypes) builder.output(std::string(to_string(to)), cast(x, to));
    const Graph graph = builder.finish();
    std::vector<double> values(32);
    std::iota(values.begin(), values.end(), is_float(from) || is_unsigned(from) ? 0 : -9);
    const std::array inputs{tensor(from, {32}, values)};
    Schedule chosen = schedule(graph, backend, {.fuse = false});
    for (const int lanes : {2, 4, 8}) {
      SCOPED_TRACE(fmt::format("{} lanes of {}", lanes, to_string(from)));
      for (Kernel& kernel : chosen.kernels)
        kernel = kernel.with_config(fmt::format("row=32 vectors=1 threads=32 lanes={}", lanes)).value();
      expect_same_bits(cuda::Executable(program_of(chosen, graph, backend), gpu())(inputs), interpret(graph, inputs));
    }
  }
}

/// Every pair of awkward values, and some that libclc's functions treat apart.
std::vector<Tensor> awkward_operands(DType dtype, int arity) {
  std::vector<Scalar> values = awkward_values(dtype);
  if (is_float(dtype)) values.insert(values.end(), {1e-40, -3e-20, 5.5, -95.0, -130.0, 3e30, 1e300});
  std::vector<Tensor> operands(arity, Tensor::zeros(dtype, {std::ssize(values) * std::ssize(values)}));
  for (int64_t i = 0; i < operands[0].numel(); ++i) {
    for (int k = 0; k < arity; ++k)
      store_scalar(operands[k].bytes.data(), dtype, i,
                   convert(values[(k == 0 ? i : i / values.size()) % values.size()], dtype));
  }
  return operands;
}

TEST(GpuKernels, ComputeEachScalarOpOnAwkwardValues) {
  for (const DType dtype : kDTypes) {
    const std::vector<Tensor> inputs = awkward_operands(dtype, 2);
    Builder builder;
    const Value a = builder.parameter("a", {dtype, {inputs[0].numel()}});
    const Value b = builder.parameter("b", {dtype, {inputs[0].numel()}});
    std::vector<ScalarOp> ops;
    for (const ScalarOpInfo& op : scalar_ops()) {
      if (op.op <= ScalarOp::kSelect || !op.accepts(dtype) || can_fault(op.op, dtype)) continue;
      builder.output(std::string(op.name), elementwise(op.op, op.arity == 1 ? std::vector{a} : std::vector{a, b}));
      ops.push_back(op.op);
    }
    for (const DType to : kDTypes) {
      // A float that is no number, or is beyond 64 bits, becomes an unspecified integer.
      const bool truncates = is_float(dtype) && !is_float(to) && to != DType::kBool;
      builder.output(fmt::format("to_{}", to_string(to)), cast(truncates ? select(abs(a) < 100, a, 3) : a, to));
    }
    Module module;
    module.functions.push_back(builder.finish());
    const std::vector<Tensor> actual = run_on_gpu(compile_for_gpu(module), inputs);
    const std::vector<Tensor> expected = interpret(module, inputs);
    for (size_t i = 0; i < actual.size(); ++i) {
      SCOPED_TRACE(fmt::format("{} of {}", module.main().outputs[i].name, to_string(dtype)));
      if (i < ops.size() && ops[i] >= ScalarOp::kExp) {
        expect_close(actual[i], expected[i], dtype == DType::kF32 ? 1e-6 : 1e-14);
      } else {
        expect_same_bits(actual[i], expected[i]);
      }
    }
  }
}

}  // namespace
}  // namespace fusee::test
