// The kernels that language models need: products of quantised weights, and attention over a cache.
#include <cmath>

#include "compiler/harness.h"
#include "compiler/lower.h"
#include "cpu/backend.h"
#include "graph/interpreter.h"
#include "graph/text.h"
#include "testing/decoder_cases.h"
#include "testing/graphs.h"
#include "testing/tensors.h"

namespace fusee::test {
namespace {

/// Also from the text of the lowered graph, as a dump holds it.
void expect_right(const DecoderCase& given, const Target& target, double tolerance) {
  SCOPED_TRACE(given.text + " on " + describe(target));
  const CrashNote note(given.text);
  const Executable executable(compile(given.module, {.target = target, .threads = 2}));
  const std::vector<Tensor> outputs = run_guarded(executable, given.inputs, given.sizes, 2);
  const std::vector<Tensor> expected = interpret(given.module, given.inputs, given.sizes);
  expect_close(outputs, expected, tolerance);
  expect_same_bits(executable(given.inputs, given.sizes), outputs);

  const Graph lowered =
      run_passes(flatten(given.module, true), cpu::Backend(target, 2, hints_of(given.module.main().symbols)));
  const Graph restored = flatten(parse_module(to_text(lowered), "dump"), true);
  expect_close(interpret(restored, given.inputs, given.sizes), expected, tolerance);
}

TEST(QuantizedMatMul, AgreesWithTheInterpreterOnEveryIsa) {
  const std::vector<Target> targets = targets_with_dot_products();
  for (const uint64_t seed : seeds(96))
    expect_right(random_quantized_product(seed), targets[seed % targets.size()], 1e-4);
}

TEST(BoundedAttention, AgreesWithTheInterpreterOnEveryIsa) {
  const std::vector<Target> targets = runnable_targets();
  for (const uint64_t seed : seeds(64))
    expect_right(random_bounded_attention(seed), targets[seed % targets.size()], 1e-5);
}

constexpr std::string_view kTiedWeights = R"(symbol n = 9
  x = parameter f32[n, 64]; c = parameter u8[40, 32] frozen; s = parameter f32[40, 2] frozen; i = parameter i64[n]
  w = dequantize c, s bits=4 block=32; t = view w shape=[64, 40] strides=[1, 64]
  y = matmul x, t left_block=32; rows = gather w, i; output y; output rows)";

TEST(QuantizedMatMul, HoldsATableThatIsAlsoGatheredOnceAndNarrow) {
  const Program program = compile(module_of(kTiedWeights));
  std::vector<std::string> prepared;
  for (const Port& port : program.prepare.outputs) {
    if (port.type.numel().constant() > 2) prepared.push_back(to_string(port.type));
  }
  EXPECT_THAT(prepared, ::testing::UnorderedElementsAre("u8[3, 8, 16, 4]", "f32[3, 2, 16, 1]"));
  for (const Step& step : program.run.steps) {
    for (const Location& location : step.buffers)
      EXPECT_FALSE(location.space == Location::Space::kInput && (location.index == 1 || location.index == 2));
  }
}

TEST(QuantizedMatMul, GivesARowTheSameBitsInACallOfAnySize) {
  const Module module = module_of(kTiedWeights);
  const Executable executable(compile(module));
  const auto first_row = [&](int64_t rows) {
    std::vector<Tensor> inputs = random_inputs(module.main(), 0, std::array{int64_t{30}});
    inputs[0].shape[0] = rows;
    inputs[0].bytes.resize(rows * 64 * sizeof(float));
    inputs[3] = Tensor::zeros(DType::kI64, {rows});
    std::vector<double> values = values_of(executable(inputs, std::array{rows})[0]);
    values.resize(40);
    return values;
  };
  for (const int64_t rows : {3, 30}) EXPECT_EQ(first_row(rows), first_row(1));
}

TEST(QuantizedMatMul, SpoilsOnlyTheRowsThatAreNotFiniteAndRefusesARowPastTheTable) {
  const Module module = module_of(kTiedWeights);
  const std::vector<int64_t> sizes{9};
  std::vector<Tensor> inputs = random_inputs(module.main(), 0, sizes);
  inputs[3] = Tensor::zeros(DType::kI64, {9});
  auto* x = inputs[0].data<float>();
  x[3] = NAN;
  x[64 + 40] = INFINITY;
  std::fill_n(x + 128, 64, 0.0F);
  std::fill_n(x + 192, 64, 1e-42F);
  const Executable executable(compile(module));
  const std::vector<Tensor> outputs = executable(inputs, sizes);
  expect_close(outputs, interpret(module, inputs, sizes), 1e-4);
  const std::vector<double> y = values_of(outputs[0]);
  EXPECT_EQ(std::ranges::count_if(y, [](double value) { return std::isnan(value); }), 80);
  inputs[3].data<int64_t>()[4] = 40;  // The padding of the last panel.
  EXPECT_THROW(executable(inputs, sizes), IndexError);
}

TEST(BoundedAttention, ReadsAnUpdatedCacheOnlyAsFarAsItsMaskShows) {
  const Module module = module_of(R"(symbol n = 2
    q = parameter f32[1, n, 1, 16]; cache = parameter f32[1, 400, 16]; rows = parameter f32[1, n, 16]
    m = parameter f32[1, 1, n, 400]; places = iota size=n start=100; i = view places shape=[1, n, 1] strides=[0, 1, 0]
    updated = scatter cache, i, rows; k = view updated shape=[1, 400, 1, 16] strides=[0, 16, 0, 1]
    y = attention q, k, k, m; output y)");
  const Executable executable(compile(module));
  for (const int64_t queries : {1, 40}) {
    std::vector<Tensor> inputs = random_inputs(module.main(), 0, std::array{queries});
    for (int64_t i = 0; i < queries * 400; ++i) {
      if (i % 400 > 100 + i / 400 || i % 400 < 7) inputs[3].data<float>()[i] = -INFINITY;
    }
    const std::vector<Tensor> expected = interpret(module, inputs, std::array{queries});
    std::fill(inputs[1].data<float>() + (100 + queries) * 16, inputs[1].data<float>() + ptrdiff_t{400} * 16, NAN);
    expect_close(executable(inputs, std::array{queries}), expected);
  }
}

}  // namespace
}  // namespace fusee::test
