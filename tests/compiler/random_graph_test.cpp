// Properties of compiled random graphs. FUSEE_TEST_SEEDS=FIRST-LAST sweeps other seeds.
#include "testing/random_graph.h"

#include <gtest/gtest.h>

#include "compiler/harness.h"
#include "graph/interpreter.h"
#include "support/error.h"
#include "testing/tensors.h"

namespace fusee::test {
namespace {

using Sizes = std::vector<int64_t>;

/// Each seed is a test of its own. The seeds take the targets in turn.
class RandomGraphTest : public ::testing::TestWithParam<uint64_t> {
 protected:
  explicit RandomGraphTest(bool symbolic) : graph_(RandomGraph::make(GetParam(), symbolic)), note_(graph_.describe()) {}

  void TearDown() override {
    if (HasFailure()) ADD_FAILURE() << "on " << describe(target_) << ", " << graph_.describe();
  }

  Executable compiled(CompileSettings settings) const {
    settings.target = target_;
    return Executable(compile(graph_.module, settings));
  }

  /// Returns the outputs.
  std::vector<Tensor> expect_right(const Executable& executable, const Sizes& sizes) const {
    const std::vector<Tensor> inputs = graph_.inputs(sizes);
    std::vector<Tensor> outputs = run_guarded(executable, inputs, sizes);
    graph_.expect_agreement(outputs, interpret(graph_.module, inputs, sizes));
    return outputs;
  }

  void expect_bits(std::string_view how, const Executable& executable, const Sizes& sizes, int threads,
                   const std::vector<Tensor>& expected) const {
    SCOPED_TRACE(fmt::format("{}, on {} threads", how, threads));
    expect_same_bits(run_guarded(executable, graph_.inputs(sizes), sizes, threads), expected);
  }

  RandomGraph graph_;
  Target target_ = runnable_targets()[GetParam() % runnable_targets().size()];

 private:
  CrashNote note_;
};

class FixedSizes : public RandomGraphTest {
 protected:
  FixedSizes() : RandomGraphTest(false) {}
};

class SymbolicSizes : public RandomGraphTest {
 protected:
  SymbolicSizes() : RandomGraphTest(true) {}
};

TEST_P(FixedSizes, AgreeWithTheInterpreterWithTheSameBitsHoweverTheyAreRun) {
  const Executable fused = compiled({});
  const std::vector<Tensor> outputs = expect_right(fused, {});
  expect_bits("compiled for 1 thread", fused, {}, 5, outputs);
  expect_bits("unfused", compiled({.fuse = false}), {}, 1, outputs);
  for (const int threads : {2, 5})
    expect_bits("compiled for them", compiled({.threads = threads}), {}, threads, outputs);
  SCOPED_TRACE("with freeze off");
  expect_right(compiled({.freeze = false}), {});
}

TEST_P(SymbolicSizes, AreRightAtOtherSizesWithTheSameBitsHoweverTheyAreRun) {
  constexpr int64_t kLargest = RandomGraph::kLargestSymbol;
  Random random(GetParam());
  const std::vector<Sizes> all_sizes{graph_.hints(),
                                     {0, 0},
                                     {0, 2},
                                     {3, 0},
                                     {1, 1},
                                     {1, kLargest},
                                     {kLargest, kLargest},
                                     {random.between(2, kLargest), random.between(1, kLargest)}};
  const Executable fused = compiled({});
  const Executable unfused = compiled({.threads = 2, .fuse = false});
  const Sizes hints{random.pick({0, 1, 2, 64, 1000}), random.pick({0, 1, 3, 128, 4096})};
  for (Graph& function : graph_.module.functions) {
    for (size_t i = 0; i < hints.size(); ++i) function.symbols[i].hint = hints[i];
  }
  const Executable hinted = compiled({.threads = 5});
  graph_ = RandomGraph::make(GetParam(), true);

  for (const Sizes& sizes : all_sizes) {
    SCOPED_TRACE(fmt::format("with n = {}, m = {}", sizes[0], sizes[1]));
    const std::vector<Tensor> outputs = expect_right(fused, sizes);
    expect_bits("unfused", unfused, sizes, 2, outputs);
    expect_bits(fmt::format("with the hints {} and {}", hints[0], hints[1]), hinted, sizes, 5, outputs);
    if (HasFailure()) return;
  }
}

const auto kNameBySeed = [](const auto& test) { return std::to_string(test.param); };
INSTANTIATE_TEST_SUITE_P(Seed, FixedSizes, ::testing::ValuesIn(seeds(60)), kNameBySeed);
INSTANTIATE_TEST_SUITE_P(Seed, SymbolicSizes, ::testing::ValuesIn(seeds(45)), kNameBySeed);

TEST(RandomGraphs, CompileForAvx512OnAnyCpu) {
  for (const uint64_t seed : seeds(40)) {
    const RandomGraph graph = RandomGraph::make(seed, seed % 2 == 1);
    SCOPED_TRACE(graph.describe());
    Program program;
    ASSERT_NO_THROW(program = compile(graph.module, {.target = Target::of(Isa::kAvx512)}));
    EXPECT_EQ(program.isa, Isa::kAvx512);
    for (const KernelImage& kernel : program.kernels) EXPECT_LT(kernel.entry, kernel.bytes.size());
  }
}

}  // namespace
}  // namespace fusee::test
