#include "schedule/schedule.h"

#include <gtest/gtest.h>

#include "cpu/backend.h"
#include "cpu/passes.h"
#include "cpu/timing/roofline.h"
#include "schedule/slot_allocator.h"
#include "schedule/traffic.h"
#include "testing/graphs.h"

namespace fusee::test {
namespace {

struct Scheduled : Schedule {
  explicit Scheduled(std::string_view text, const FusionPolicy& policy = {},
                     const std::vector<OutputAlias>& aliases = {}) {
    const Graph graph = cpu::order_sums(graph_of(text));
    Schedule::operator=(
        schedule(graph, cpu::Backend(Target::of(Isa::kAvx2), 2, hints_of(graph.symbols)), policy, aliases));
  }

  /// The family of each step: "matmul map".
  std::string steps() const {
    std::string text;
    for (const Step& step : plan.steps) text += (text.empty() ? "" : " ") + std::string(kernels[step.kernel].family());
    return text;
  }
};

constexpr std::string_view kSoftmax = R"(symbol n = 100; symbol m = 300; x = parameter f32[n, m]; t = tanh x
  top = reduce t kind=max axes=[1]; tops = view top shape=[n, m] strides=[1, 0]
  d = sub t, tops; e = exp d
  sum = reduce e kind=sum axes=[1]; sums = view sum shape=[n, m] strides=[1, 0]
  y = div e, sums; z = neg y; output z)";

TEST(Fusion, ASoftmaxWithItsNeighboursIsOneKernelThatNeedsNoArena) {
  const Scheduled softmax(kSoftmax);
  EXPECT_EQ(softmax.steps(), "reduce");
  EXPECT_TRUE(softmax.plan.slot_bytes.empty());
}

TEST(Fusion, AHeavyStageDoesNotJoinAKernelOfOneRow) {
  const auto steps = [](int depth) {
    return Scheduled(fmt::format(R"(x = parameter f32[1, 64]; w = parameter f32[1, {0}, 2000]
      s = reduce x kind=sum axes=[1]; v = view s shape=[1, {0}, 2000] strides=[0, 0, 0]
      p = mul v, w; e = exp p; y = reduce e kind=sum axes=[1]; output y)",
                                 depth))
        .steps();
  };
  EXPECT_EQ(steps(2), "reduce");
  EXPECT_EQ(steps(60), "reduce map");
}

TEST(Traffic, TheRooflineOfAProductFollowsItsInstructions) {
  const auto width = [](std::string_view left, std::string_view right, Isa isa) {
    const Scheduled product(
        fmt::format("x = parameter {}[8, 64]; w = parameter {}[64, 32]; y = matmul x, w; output y", left, right));
    return cpu::instruction_width(product.kernels[0], Target::of(isa));
  };
  EXPECT_EQ(width("f32", "f32", Isa::kAvx512Bf16), 1);
  EXPECT_EQ(width("f64", "f64", Isa::kAvx512Bf16), 0.5);
  EXPECT_EQ(width("bf16", "bf16", Isa::kAvx512Bf16), 2);
  EXPECT_EQ(width("bf16", "bf16", Isa::kAvx512Vnni), 1);
  EXPECT_EQ(width("u8", "i8", Isa::kAvx512Vnni), 4);
  EXPECT_EQ(width("u8", "i8", Isa::kAvx2), 2);
}

TEST(Traffic, ReadsAndWritesShareTheBandwidthOfAGpuButNotTheReadingRateOfACpu) {
  const Scheduled negation("x = parameter f32[1000]; y = neg x; output y");
  const auto seconds = [&](bool includes_writes) {
    const cpu::Roofline roofline{
        .flops = 1, .memory_bytes_per_second = 4000, .memory_rate_includes_writes = includes_writes};
    return roofline.least_seconds(negation.kernels[0], {.buffer_bytes = {4000, 4000}, .input_bytes = 4000},
                                  Target::of(Isa::kAvx2), cpu::Residence::kMemory);
  };
  EXPECT_EQ(seconds(true), 2);
  EXPECT_EQ(seconds(false), 1);
}

TEST(Memory, AScatterStartsFromItsResultsMemoryUnlessItsBaseIsReadLater) {
  const std::string scatter = R"(x = parameter f32[1, 9, 4]; i = parameter i64[1, 2, 1]; u = parameter f32[1, 2, 4]
                                 base = exp x; y = scatter base, i, u;)";
  EXPECT_TRUE(Scheduled(scatter + "output y").plan.slot_bytes.empty());
  const Plan plan = Scheduled(scatter + "z = add y, base; output z").plan;
  EXPECT_EQ(plan.slot_bytes.size(), 2);
}

TEST(Fusion, AScatterIntoAConstantComputesOnlyLightUpdates) {
  const auto steps = [](const std::string& updates) {
    return Scheduled(R"(i = parameter i64[1, 2, 1]; x = parameter f32[1, 2, 4]; zero = constant f32 0
                        base = view zero shape=[1, 9, 4] strides=[0, 0, 0]; u = )" +
                     updates + "; y = scatter base, i, u; output y")
        .steps();
  };
  EXPECT_EQ(steps("mul x, x"), "map scatter");
  EXPECT_EQ(steps("exp x"), "map map scatter");
}

constexpr std::string_view kCache =
    "cache = parameter f32[1, 9, 4]; i = parameter i64[1, 2, 1]; u = parameter f32[1, 2, 4];";

TEST(Memory, AnAliasedOutputIsCopiedOnlyWhereItCannotBeWrittenInPlace) {
  const auto steps = [](std::string_view text) { return Scheduled(std::string(kCache) += text, {}, {{0, 0}}).steps(); };
  EXPECT_EQ(steps("y = scatter cache, i, u; output y"), "scatter");
  EXPECT_EQ(steps("y = exp cache; output y"), "map");
  EXPECT_EQ(steps("y = view cache shape=[1, 9, 4] strides=[0, -4, 1] offset=32; output y"), "map map");
  EXPECT_EQ(steps("y = scatter cache, i, u; z = add y, cache; output y, z"), "scatter map map");
  // The division can fail, and must then leave the input as it was.
  EXPECT_EQ(steps("y = exp cache; z = div i, i; output y, z"), "map map map");
}

TEST(Memory, ABranchElsewhereLeavesACacheInPlace) {
  const Scheduled scheduled(std::string(kCache) + R"(flag = parameter bool[]; yes = constant bool true
    side = loop flag trips=1; s = state u, side; inside = capture u, side; e = exp inside
    end = repeat side, yes, s, e; chosen = final end, s
    y = scatter cache, i, chosen; output y)",
                            {}, {{0, 0}});
  const Step& last = scheduled.plan.steps.back();
  EXPECT_EQ(scheduled.plan.loops.size(), 1);
  EXPECT_EQ(scheduled.kernels[last.kernel].family(), "scatter");
  EXPECT_EQ(last.buffers.back().space, Location::Space::kOutput);
}

TEST(Memory, ALoopScattersIntoItsStateInPlace) {
  EXPECT_EQ(Scheduled(std::string(kCache) + R"(yes = constant bool true; trip = loop yes trips=5; s = state cache, trip
                        next = scatter s, i, u; end = repeat trip, yes, s, next; y = final end, s; output y)")
                .steps(),
            "map scatter");
}

TEST(Fusion, CanBeTurnedOff) {
  EXPECT_EQ(Scheduled(kSoftmax, {.fuse = false}).steps(), "map reduce map map reduce map map");
}

TEST(Fusion, AStageThatReadsOtherRowsIsAnotherKernel) {
  EXPECT_EQ(Scheduled(R"(x = parameter f32[64, 64]; sum = reduce x kind=sum axes=[1]
                         across = view sum shape=[64, 64] strides=[0, 1]; y = add x, across; output y)")
                .steps(),
            "reduce map");
}

constexpr std::string_view kProduct = "a = parameter f32[32, 32]; b = parameter f32[32, 32]; p = matmul a, b;";

std::string after_product(std::string_view text) {
  return Scheduled(std::string(kProduct) + std::string(text)).steps();
}

TEST(Fusion, ElementwiseUsersAreAnEpilogue) {
  EXPECT_EQ(
      after_product("s = add p, a; t = tanh s; y = mul s, t; flat = view y shape=[1024] strides=[1]; output flat"),
      "matmul");
}

TEST(Fusion, AProductThatIsNeededElsewhereIsStored) {
  EXPECT_EQ(after_product("y = tanh p; output y, p"), "matmul map");
  EXPECT_EQ(after_product("t = view p shape=[32, 32] strides=[1, 32]; y = add p, t; output y"), "matmul map");
}

TEST(Fusion, AnEpilogueHasOneProduct) {
  EXPECT_EQ(after_product("q = matmul b, a; y = mul p, q; output y"), "matmul matmul");
}

TEST(Fusion, ContractionsReadThroughViews) {
  EXPECT_EQ(after_product("t = view p shape=[32, 16] strides=[1, 32]; u = view b shape=[16, 8] strides=[1, 64];"
                          "y = matmul t, u; output y"),
            "matmul matmul");
}

TEST(Fusion, ExpensiveWorkIsNotRepeatedUnderABroadcastButCheapWorkIs) {
  const auto steps = [](std::string_view op) {
    return Scheduled(fmt::format(R"(x = parameter f32[64, 64]; b = parameter f32[64]; e = {} b
                                    wide = view e shape=[64, 64] strides=[0, 1]; y = add x, wide; output y)",
                                 op))
        .steps();
  };
  EXPECT_EQ(steps("exp"), "map map");
  EXPECT_EQ(steps("neg"), "map");
}

TEST(Fusion, WhatCanFaultIsComputedWholeEvenIfOnlyAPartIsRead) {
  const std::string inputs = "x = parameter i64[64]; i = parameter i64[64];";
  const std::string part = "; part = view all shape=[8] strides=[1]; y = neg part; output y";
  EXPECT_EQ(Scheduled(inputs + "all = gather x, i" + part).steps(), "map map");
  EXPECT_EQ(Scheduled(inputs + "all = div x, i" + part).steps(), "map map");
  EXPECT_EQ(Scheduled(inputs + "all = mul x, i" + part).steps(), "map");
}

TEST(Fusion, NoVerdictSkipsAnElementThatCanFault) {
  for (const char* use : {"y = gather all, j", "y = view all shape=[64] strides=[0]"}) {
    const std::string text = fmt::format(
        "x = parameter i64[64]; i = parameter i64[64]; j = parameter i64[4]; all = div x, i; {}; output y", use);
    EXPECT_EQ(Scheduled(text, {.verdicts = {{Scheduled(text).candidates.at(0).site(), true}}}).steps(), "map map")
        << use;
  }
}

TEST(Fusion, RecomputingDoesNotRunAlongAChain) {
  std::string text = "v0 = parameter f32[64, 64]";
  for (int i = 1; i <= 20; ++i)
    text += fmt::format(
        "; s{0} = reduce v{1} kind=sum axes=[0]; t{0} = view s{0} shape=[64, 64] strides=[0, 1]; d{0} = sub v{1}, "
        "t{0}; v{0} = tanh d{0}",
        i, i - 1);
  text += "; output v20";
  FusionPolicy policy;
  const Scheduled usual(text);
  for (const FusionCandidate& candidate : usual.candidates) policy.verdicts[candidate.site()] = true;
  const Scheduled recomputed(text, policy);
  for (const Schedule::StepInfo& source : recomputed.step_infos) EXPECT_LT(source.nodes.size(), 12);
}

constexpr std::string_view kSiblings = "x = parameter f32[{0}, {0}]; a = exp x; b = tanh x; output a, b";

TEST(Fusion, SiblingsShareAKernelIfTheirInputIsLargeOrAVerdictSaysSo) {
  EXPECT_EQ(Scheduled(fmt::format(kSiblings, 1024)).steps(), "map");
  const Scheduled small(fmt::format(kSiblings, 64));
  EXPECT_EQ(small.steps(), "map map");
  EXPECT_EQ(Scheduled(fmt::format(kSiblings, 64), {.verdicts = {{small.candidates.at(0).site(), true}}}).steps(),
            "map");
}

TEST(Fusion, AVerdictUndoesAFusionOrRecomputesButIsNeverIllegal) {
  const auto flipped = [](const std::string& text) {
    const FusionCandidate candidate = Scheduled(text).candidates.at(0);
    return Scheduled(text, {.verdicts = {{candidate.site(), !candidate.fused}}}).steps();
  };
  EXPECT_EQ(flipped(std::string(kProduct) + "y = tanh p; output y"), "matmul map");
  EXPECT_EQ(flipped(std::string(kProduct) + "y = tanh p; output y, p"), "matmul map");
  EXPECT_EQ(flipped("b = parameter f32[64]; e = exp b; y = view e shape=[64, 64] strides=[0, 1]; output y"), "map");
}

std::string chain(int length, std::string_view link) {
  std::string text = "v0 = parameter f32[1024]\n";
  for (int i = 1; i <= length; ++i) text += fmt::format(fmt::runtime(link), i, i - 1) + "\n";
  return text + fmt::format("output v{}", length);
}

TEST(Fusion, ALongChainIsCutIntoKernelsThatShareCodeAndMemory) {
  const Scheduled scheduled(chain(20000, "v{0} = tanh v{1}"));
  EXPECT_GT(scheduled.plan.steps.size(), 100);
  EXPECT_LE(scheduled.kernels.size(), 3);
  EXPECT_EQ(scheduled.plan.slot_bytes.size(), 2);
}

TEST(Fusion, StencilsDoNotMultiply) {
  const Scheduled scheduled(chain(40, "r{0} = view v{1} shape=[1024] strides=[-1] offset=1023; v{0} = add v{1}, r{0}"));
  for (const Kernel& kernel : scheduled.kernels) {
    EXPECT_LT(kernel.row_loops()->stages[0].store.value.exprs.size(), 20);
  }
}

TEST(Schedule, ThePiecesOfAConcatShareOneKernel) {
  const Scheduled scheduled(
      "a = parameter f32[4, 16]; b = parameter f32[4, 16]; y = concat a, b, b, a axis=1; output y");
  EXPECT_EQ(scheduled.plan.steps.size(), 4);
  EXPECT_EQ(scheduled.kernels.size(), 1);
}

TEST(Schedule, RowsAreChosenSoThatLoadsAreContiguous) {
  const Scheduled scheduled("x = parameter f32[3, 5, 64]; y = view x shape=[5, 3, 64] strides=[64, 320, 1]; output y");
  EXPECT_EQ(scheduled.kernels[0].row_loops()->stages[0].columns, 64);
}

TEST(SlotAllocator, ASharedSlotFitsEachTenantAtAnySizes) {
  const std::vector<int64_t> hints{100, 90};
  SlotAllocator slots(hints);
  const int slot = slots.acquire(Dim::symbol(0));
  EXPECT_NE(slots.acquire(1000), slot);
  slots.release(slot);
  EXPECT_EQ(slots.acquire(Dim::symbol(1)), slot);
  EXPECT_EQ(slots.slot_bytes()[slot].evaluate(std::vector<int64_t>{1, 500}), 500);
  EXPECT_EQ(slots.slot_bytes()[slot].evaluate(std::vector<int64_t>{700, 0}), 700);
}

}  // namespace
}  // namespace fusee::test
