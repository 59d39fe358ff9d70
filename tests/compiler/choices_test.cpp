// Whatever tuning may choose gives the cost model's bits, and stays inside its buffers.
#include <cmath>

#include "compiler/harness.h"
#include "compiler/lower.h"
#include "cpu/backend.h"
#include "cpu/families/chain.h"
#include "graph/interpreter.h"
#include "schedule/schedule.h"
#include "testing/decoder_cases.h"
#include "testing/graphs.h"
#include "testing/random_graph.h"
#include "testing/tensors.h"

namespace fusee::test {
namespace {

/// Weights are packed within the one plan.
Graph lowered(const Module& module) {
  return run_passes(flatten(module, true), cpu::Backend(Target::of(Isa::kAvx2), 2, hints_of(module.main().symbols)));
}

std::vector<Tensor> run(Schedule chosen, const Graph& graph, const cpu::Backend& backend,
                        std::span<const Tensor> inputs, std::span<const int64_t> sizes) {
  chosen.fit_steps(backend);
  Program program{.isa = backend.target().isa, .symbols = graph.symbols, .run = chosen.plan};
  program.prepare.inputs = chosen.plan.inputs;
  for (const Kernel& kernel : chosen.kernels) program.kernels.push_back(backend.generate(kernel).image);
  return run_guarded(Executable(program), inputs, sizes, 2);
}

/// A few steps through the search space.
void wander(Schedule& chosen, const cpu::Backend& backend, Random& random) {
  for (Kernel& kernel : chosen.kernels) {
    EXPECT_TRUE(kernel.with_config(kernel.config_text())) << kernel.config_text();
    for (int step = 0; step < 5; ++step) {
      const std::vector<Kernel> next = step == 0 ? backend.shortlist(kernel) : backend.neighbours(kernel);
      if (!next.empty()) kernel = kernel.with_config(random.pick(next).config_text()).value();
    }
  }
}

TEST(Choices, AnyVerdictsAndConfigsGiveTheSameBitsInRandomGraphs) {
  for (const uint64_t seed : seeds(60)) {
    const RandomGraph source = RandomGraph::make(seed, seed % 3 == 0);
    SCOPED_TRACE(source.describe());
    const CrashNote note(source.describe());
    const Graph graph = lowered(source.module);
    const cpu::Backend backend(runnable_targets()[seed % runnable_targets().size()], 2, source.hints());
    const Schedule usual = schedule(graph, backend);
    Random random(seed);
    FusionPolicy policy;
    for (const FusionCandidate& candidate : usual.candidates) {
      if (random.chance(candidate.fused ? 0.25 : 0.75)) policy.verdicts[candidate.site()] = !candidate.fused;
    }
    Schedule changed = schedule(graph, backend, policy);
    wander(changed, backend, random);

    std::vector<int64_t> sizes = source.hints();
    for (int64_t& size : sizes) size = random.between(0, RandomGraph::kLargestSymbol);
    const std::vector<Tensor> inputs = source.inputs(sizes);
    expect_same_bits(run(changed, graph, backend, inputs, sizes), run(usual, graph, backend, inputs, sizes));
  }
}

TEST(Choices, AnyConfigsGiveTheSameBitsInKernelsWithManyBlocks) {
  constexpr std::string_view kAttention = R"(q = parameter f32[1, n, 2, 20]; k = parameter f32[1, 530, 1, 20]
    v = parameter f32[1, 530, 1, 70]; y = attention q, k, v scale=0.3)";
  const std::vector<std::string> bodies{
      "x = parameter f32[n, 530]; w = parameter f32[530, 150] frozen; p = matmul x, w; y = tanh p",
      "x = parameter f64[53, 420]; w = parameter f64[420, n]; y = matmul x, w",
      R"(x = parameter f32[1, 9, n, 20]; w = parameter f32[3, 3, 20, 70]
         y = conv x, w window=[3, 3] before=[1, 1] after=[1, 1])",
      R"(x = parameter f32[1, 5, n, 70]; w = parameter f32[3, 3, 1, 70]
         y = conv x, w window=[3, 3] before=[1, 1] after=[1, 1] groups=70)",
      R"(x = parameter f32[2, 13, n, 35]; w = parameter f32[3, 3, 35, 70] frozen
         c = conv x, w window=[3, 3] before=[1, 1] after=[1, 1]; y = abs c)",
      "x = parameter i32[n, 530]; w = parameter i32[530, 150]; y = matmul x, w pairs",
      "x = parameter u8[n, 1060]; w = parameter i8[1060, 150] frozen; y = matmul x, w",
      "x = parameter bf16[n, 530]; w = parameter bf16[530, 150]; y = matmul x, w",
      R"(x = parameter bf16[2, 5, n, 22]; w = parameter bf16[3, 3, 22, 70]
         y = conv x, w window=[3, 3] strides=[2, 1] before=[1, 1] after=[1, 1])",
      std::string(kAttention),
      std::string(kAttention) + " causal",
      "x = parameter f32[n, 301]; y = exp x",
      R"(x = parameter f32[n, 301]; e = exp x; s = reduce e kind=sum axes=[1]
         t = view s shape=[n, 301] strides=[1, 0]; y = div e, t)",
      "x = parameter f32[n, 900]; y = scan x kind=sum axis=0",
  };
  for (const uint64_t seed : seeds(112)) {
    // Every other round through the bodies has fixed sizes.
    std::string text = bodies[seed % bodies.size()] + "; output y";
    const bool symbolic = seed / bodies.size() % 2 == 0;
    for (const char* use : {"[n,", " n,", " n]"}) {
      while (!symbolic && text.find(use) != std::string::npos) text.replace(text.find(use) + 1, 1, "77");
    }
    const Graph graph = lowered(module_of(symbolic ? "symbol n = 77;" + text : text));
    Random random(seed);
    const cpu::Backend backend(random.pick(targets_with_dot_products()), 2, hints_of(graph.symbols));
    const Schedule usual = schedule(graph, backend);
    Schedule changed = usual;
    wander(changed, backend, random);
    SCOPED_TRACE(fmt::format("seed {}, {}", seed, to_string(changed.kernels.back())));
    const std::vector<int64_t> sizes(graph.symbols.size(), random.between(1, 140));
    const std::vector<Tensor> inputs = random_inputs(graph, seed, sizes);
    expect_same_bits(run(changed, graph, backend, inputs, sizes), run(usual, graph, backend, inputs, sizes));
  }
}

TEST(Choices, AnyConfigsGiveTheSameBitsInQuantizedProducts) {
  for (const uint64_t seed : seeds(32)) {
    const DecoderCase given = random_quantized_product(seed);
    const Graph graph = lowered(given.module);
    Random random(seed);
    const cpu::Backend backend(random.pick(targets_with_dot_products()), 2, hints_of(graph.symbols));
    const Schedule usual = schedule(graph, backend);
    Schedule changed = usual;
    wander(changed, backend, random);
    SCOPED_TRACE(fmt::format("seed {}, {}", seed, given.text));
    expect_same_bits(run(changed, graph, backend, given.inputs, given.sizes),
                     run(usual, graph, backend, given.inputs, given.sizes));
  }
}

/// `text` gives y, and has the symbol n. `spoil` may change the random inputs.
void expect_right_in_any_config(const std::string& text, int64_t n, double tolerance,
                                const std::function<void(Tensor&, Random&)>& spoil = {}) {
  const Module module = module_of("symbol n = 77;" + text + "; output y");
  const Graph graph = lowered(module);
  const std::vector<int64_t> sizes{n};
  const std::vector<Target> targets = targets_with_dot_products();
  for (const uint64_t seed : seeds(4)) {
    Random random(seed);
    std::vector<Tensor> inputs = random_inputs(graph, seed, sizes);
    if (spoil) spoil(inputs[seed % inputs.size()], random);
    const cpu::Backend backend(targets[seed % targets.size()], 2, hints_of(graph.symbols));
    const Schedule usual = schedule(graph, backend);
    Schedule changed = usual;
    wander(changed, backend, random);
    SCOPED_TRACE(fmt::format("seed {}, {}", seed, to_string(changed.kernels.back())));
    const std::vector<Tensor> outputs = run(usual, graph, backend, inputs, sizes);
    expect_close(outputs, interpret(module, inputs, sizes), tolerance);
    expect_same_bits(run(changed, graph, backend, inputs, sizes), outputs);
  }
}

TEST(Choices, AnyConfigsCutALongSumIntoTheSamePieces) {
  for (const char* operands :
       {"x = parameter f32[9, n]; w = parameter f32[n, 37]",
        "x = parameter bf16[9, 2 * n]; w = parameter bf16[2 * n, 37]",
        "t = parameter f64[n, 70]; x = view t shape=[70, n] strides=[1, 70]; w = parameter f64[n, 9]"}) {
    expect_right_in_any_config(std::string(operands) + "; y = matmul x, w", 20'483, 5e-4);
  }
  expect_right_in_any_config(
      "x = parameter f32[1, 5, n]; w = parameter f32[2, n, 19]; y = conv x, w window=[2] before=[1] skips_padding",
      16'385, 5e-4);
}

TEST(Choices, AnyConfigsKeepWhatIsNotFiniteToTheSameOutputs) {
  const auto spoil = [](Tensor& tensor, Random& random) {
    for (const float value : {NAN, INFINITY, -INFINITY}) tensor.data<float>()[random.below(tensor.numel())] = value;
  };
  const std::string winograd =
      "x = parameter f32[2, 9, n, 35]; w = parameter f32[3, 3, 35, 70] frozen; y = conv x, w window=[3, 3]";
  const std::string plain =
      "x = parameter f32[1, 4, n, 5]; w = parameter f32[2, 3, 5, 70]; y = conv x, w window=[2, 3]";
  const std::string deep =
      "x = parameter f32[1, 3, n, 450]; w = parameter f32[1, 1, 450, 20]; y = conv x, w window=[1, 1]";
  const std::string depthwise =
      "x = parameter f32[1, 4, n, 21]; w = parameter f32[3, 3, 1, 21]; y = conv x, w window=[3, 3] groups=21";
  const std::string skips = " skips_padding";
  for (const std::string& conv :
       {winograd, winograd + skips, plain + skips, deep + skips, depthwise, depthwise + skips}) {
    expect_right_in_any_config(conv + " before=[1, 2] after=[4, 1]", 10, 3e-4, spoil);
  }
}

/// A convolution, a depthwise one and a pointwise one, with random windows, over images of n rows.
std::string random_block(Random& random) {
  const auto window = [&] { return random.pick({1, 2, 3, 3, 5}); };
  const auto small = [&] { return random.pick({1, 1, 2, 3}); };
  return fmt::format(
      R"(symbol n = 20
         x = parameter f32[{images}, n + 12, {width}, 7]; e = parameter f32[{first}, {first}, 7, {channels}] {frozen}
         d = parameter f32[{high}, {wide}, 1, {channels}]; p = parameter f32[1, 1, {channels}, 21] {frozen}
         a = conv x, e window=[{first}, {first}] before=[{pad}, {pad}] after=[{pad}, {pad}]; b = abs a
         c = conv b, d window=[{high}, {wide}] strides=[{down}, {across}] dilations=[{gap}, 1] before=[{before}, 1] after=[1, {after}] groups={channels}
         t = tanh c; y = conv t, p window=[1, 1]; output y)",
      fmt::arg("images", small()), fmt::arg("width", random.pick<std::string>({"4", "29", "n + 5"})),
      fmt::arg("channels", random.pick({8, 19, 96, 300})), fmt::arg("frozen", random.chance(0.7) ? "frozen" : ""),
      fmt::arg("first", random.pick({1, 1, 2})), fmt::arg("pad", random.below(2)), fmt::arg("high", window()),
      fmt::arg("wide", window()), fmt::arg("down", small()), fmt::arg("across", small()), fmt::arg("gap", small()),
      fmt::arg("before", random.below(7)), fmt::arg("after", 1 + random.below(2)));
}

TEST(Choices, AChainGivesTheBitsOfItsParts) {
  for (const uint64_t seed : seeds(24)) {
    Random random(seed);
    const std::string text = random_block(random);
    SCOPED_TRACE(fmt::format("seed {}, {}", seed, text));
    const Graph graph = lowered(module_of(text));
    const cpu::Backend backend(random.pick(runnable_targets()), 2, hints_of(graph.symbols));
    const Schedule apart = schedule(graph, backend, {.fuse = false});
    FusionPolicy policy;
    const uint64_t left_out = seed % 4;  // Neither part, for 2 and 3.
    for (const FusionCandidate& candidate : schedule(graph, backend).candidates) {
      if (candidate.kind == FusionCandidate::Kind::kRows)
        policy.verdicts.emplace(candidate.site(), policy.verdicts.size() != left_out);
    }
    Schedule chained = schedule(graph, backend, policy);
    const auto chain = std::ranges::find(chained.kernels, "chain", &Kernel::family);
    ASSERT_NE(chain, chained.kernels.end());
    EXPECT_EQ(cpu::as_family<cpu::ChainKernel>(*chain)->before.has_value(), left_out != 0);
    EXPECT_EQ(cpu::as_family<cpu::ChainKernel>(*chain)->after.has_value(), left_out != 1);
    wander(chained, backend, random);
    const std::vector<int64_t> sizes{random.between(0, 40)};
    const std::vector<Tensor> inputs = random_inputs(graph, seed, sizes);
    expect_same_bits(run(chained, graph, backend, inputs, sizes), run(apart, graph, backend, inputs, sizes));
  }
}

TEST(Choices, WhatIsReadOutsideAChainOrOutgrowsTheCacheStaysInMemory) {
  const auto chained_parts = [](std::string_view outputs, int dilation = 1) {
    const Graph graph = lowered(module_of(fmt::format(
        R"(x = parameter f32[1, 56, 56, 24]; e = parameter f32[1, 1, 24, 144] frozen
           d = parameter f32[3, 3, 1, 144] frozen; p = parameter f32[1, 1, 144, 24] frozen
           a = conv x, e window=[1, 1]; b = conv a, d window=[3, 3] dilations=[{1}, 1] before=[{1}, 1] after=[{1}, 1] groups=144
           y = conv b, p window=[1, 1]; output y; {0})",
        outputs, dilation)));
    std::string parts;
    for (const Kernel& kernel : schedule(graph, cpu::Backend(Target::of(Isa::kAvx2), 2, {})).kernels) {
      if (const auto* chain = cpu::as_family<cpu::ChainKernel>(kernel)) {
        parts += fmt::format("{}depthwise{}", chain->before ? "before " : "", chain->after ? " after" : "");
      }
    }
    return parts;
  };
  EXPECT_EQ(chained_parts(""), "before depthwise after");
  EXPECT_EQ(chained_parts("output a"), "depthwise after");
  EXPECT_EQ(chained_parts("output b"), "before depthwise");
  EXPECT_EQ(chained_parts("z = add a, b; output z"), "");
  for (const int dilation : {6, 100'000}) EXPECT_EQ(chained_parts("", dilation), "depthwise after");
}

TEST(Choices, ChainsFormBesideAndInsideABranch) {
  const Module module = module_of(R"(x = parameter f32[1, 56, 56, 24]; e = parameter f32[1, 1, 24, 144] frozen
    d = parameter f32[3, 3, 1, 144] frozen; p = parameter f32[1, 1, 144, 24] frozen; flag = parameter bool[]
    yes = constant bool true
    a = conv x, e window=[1, 1]; b = conv a, d window=[3, 3] before=[1, 1] after=[1, 1] groups=144
    y = conv b, p window=[1, 1]
    side = loop flag trips=1; s = state y, side; x2 = capture y, side
    a2 = conv x2, e window=[1, 1]; b2 = conv a2, d window=[3, 3] before=[1, 1] after=[1, 1] groups=144
    y2 = conv b2, p window=[1, 1]; end = repeat side, yes, s, y2; z = final end, s; output z)");
  const Graph graph = lowered(module);
  const cpu::Backend backend(runnable_targets()[0], 2, {});
  const Schedule chained = schedule(graph, backend);
  const auto is_chain = [&](const Step& step) { return chained.kernels[step.kernel].family() == "chain"; };
  EXPECT_EQ(std::ranges::count_if(chained.plan.steps, is_chain), 2);
  std::vector<Tensor> inputs = random_inputs(graph);
  for (const std::byte flag : {std::byte{0}, std::byte{1}}) {
    inputs.back().bytes = {flag};
    expect_same_bits(run(chained, graph, backend, inputs, {}),
                     run(schedule(graph, backend, {.fuse = false}), graph, backend, inputs, {}));
  }
}

TEST(Choices, OnlyAValidConfigInItsOneSpellingIsRead) {
  const Graph graph = graph_of("a = parameter f32[64, 64]; y = matmul a, a; output y");
  const Kernel kernel = schedule(graph, cpu::Backend(Target::of(Isa::kAvx2), 2, {})).kernels[0];
  const auto reads = [&](std::string_view tile, std::string_view block, std::string_view end = " split=fine") {
    return kernel.with_config(fmt::format("tile={} unroll=2 block={} rows_first=1 prefetch=0{}", tile, block, end))
        .has_value();
  };
  EXPECT_TRUE(reads("4x2 ragged=1", "8x64x16"));
  for (const char* tile : {"0x2 ragged=0", "1x2 ragged=1", "4x2 ragged=3", "4294967300x2 ragged=0", "4 ragged=0"}) {
    EXPECT_FALSE(reads(tile, "8x64x16")) << tile;
  }
  for (const char* block : {"8x48x16", "-8x64x16", "8x64x8", "1048576x1048576x0", "8x99999999999999999999x0"}) {
    EXPECT_FALSE(reads("4x2 ragged=1", block)) << block;
  }
  EXPECT_FALSE(reads("4x2 ragged=1", "8x64x16", ""));
}

}  // namespace
}  // namespace fusee::test
