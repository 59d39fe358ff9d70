// Real kernels are run here, but no test depends on how long they take.
#include "tune/tuner.h"

#include <filesystem>

#include "cpu/backend.h"
#include "cpu/families/loop.h"
#include "cpu/passes.h"
#include "testing/graphs.h"
#include "testing/guarded.h"
#include "testing/scratch_folder.h"
#include "testing/tensors.h"

namespace fusee::tune {
namespace {

using ::testing::Each;
using ::testing::Field;

constexpr std::string_view kLayers = R"(x = parameter f32[24, 32]; w = parameter f32[32, 32]
  p = matmul x, w; a = tanh p; q = matmul a, w; b = tanh q; output b)";
constexpr std::string_view kExp = "x = parameter f32[2048]; y = exp x; output y";
constexpr double kPlenty = 1e4;

class TunerTest : public ::testing::Test {
 protected:
  Choices choices(std::string_view text) const {
    const Graph graph = cpu::order_sums(test::graph_of(text));
    return {graph, device_, true, {}, Store(folder_ / "cache", {"cpu", "isa", 2, "1"})};
  }

  Tuner tuner(Choices& chosen, Observer observer = {}, std::span<const void* const> inputs = {}) {
    return {chosen, code_, inputs, {.count = 2}, std::move(observer)};
  }

  test::ScratchFolder folder_;
  std::shared_ptr<const Device> device_ =
      std::make_shared<cpu::Backend>(Target::of(best_host_isa()), 2, std::vector<int64_t>());
  std::function<Kernel(const Kernel&)> meddle_ = [](const Kernel& kernel) { return kernel; };
  std::atomic<int> generated_ = 0;
  CodeCache code_{[this](const Kernel& kernel) {
    ++generated_;
    return device_->generate(meddle_(kernel));
  }};
};

TEST_F(TunerTest, StoresEveryTimingAndThenIsSettled) {
  Choices first = choices(kLayers);
  tuner(first).tune(kPlenty);
  EXPECT_TRUE(first.graph_record().complete);

  Choices later = choices(kLayers);
  EXPECT_EQ(to_string(later.schedule()), to_string(first.schedule()));
  const KernelRecord& record = later.kernel_record(0);
  EXPECT_EQ(later.schedule().kernels[0].config_text(), first.kernel_record(0).chosen);
  EXPECT_EQ(record.timings.size(), first.kernel_record(0).timings.size());
  EXPECT_GT(record.timings.size(), 5);
  EXPECT_THAT(record.timings, Each(Field(&Timing::seconds, ::testing::Gt(0))));
  EXPECT_NE(later.fusion_record(0), nullptr);
  generated_ = 0;
  code_.keep_only({});
  tuner(later).tune(2 * kPlenty);
  EXPECT_EQ(generated_, 0);
}

TEST_F(TunerTest, WhatTheBudgetDoesNotReachStaysOpenForALargerOne) {
  Choices chosen = choices(kLayers);
  tuner(chosen).tune(1e-9);
  EXPECT_EQ(chosen.fusion_record(0), nullptr);
  EXPECT_TRUE(is_settled(choices(kLayers).graph_record(), 1e-9));
  EXPECT_FALSE(is_settled(choices(kLayers).graph_record(), 1));
}

TEST_F(TunerTest, AConfigWithOtherBitsIsRejectedHoweverFast) {
  Choices chosen = choices(kExp);
  const Kernel usual = chosen.schedule().kernels[0];
  meddle_ = [&](Kernel kernel) {
    if (to_string(kernel) == to_string(usual)) return kernel;
    cpu::LoopKernel wrong = *cpu::as_family<cpu::LoopKernel>(kernel);
    wrong.loops.stages[0].store.value.exprs.back().op = ScalarOp::kNeg;
    return Kernel(kernel, cpu::kernel_of(wrong).body().clone());
  };
  tuner(chosen).tune(kPlenty);
  EXPECT_EQ(to_string(chosen.schedule().kernels[0]), to_string(usual));
  EXPECT_THAT(chosen.kernel_record(0).timings, ::testing::Contains(Field(&Timing::state, Timing::State::kRejected)));
}

TEST_F(TunerTest, AGeneratorThatFailsCostsOnlyTheTuning) {
  Choices chosen = choices(kLayers);
  meddle_ = [](const Kernel&) -> Kernel { internal_error("no"); };
  EXPECT_NO_THROW(tuner(chosen).tune(kPlenty));
  EXPECT_EQ(chosen.revision(), 0);
  EXPECT_THAT(chosen.groups()[0].hindrance, ::testing::HasSubstr("no"));
}

TEST_F(TunerTest, OneConfigThatFailsToCompileDoesNotEndTheSearch) {
  Choices chosen = choices(kExp);
  meddle_ = [](const Kernel& kernel) {
    invariant(cpu::as_family<cpu::LoopKernel>(kernel)->config.vectors != 4);
    return kernel;
  };
  tuner(chosen).tune(kPlenty);
  EXPECT_THAT(chosen.kernel_record(0).timings, ::testing::Contains(Field(&Timing::state, Timing::State::kRejected)));
  EXPECT_TRUE(chosen.graph_record().complete);
}

TEST_F(TunerTest, BuffersThatTheBudgetCannotFillAreNotAllocated) {
  Choices chosen = choices(R"(x = parameter f32[50000000]; s = parameter f32[100000]; e = exp s
    y = concat x, e axis=0; output y)");
  tuner(chosen).tune(0.5);
  for (const int kernel : {0, 1}) EXPECT_TRUE(chosen.kernel_record(kernel).timings.empty());
  EXPECT_FALSE(chosen.graph_record().complete);
}

TEST_F(TunerTest, AnInterruptionKeepsWhatWasMeasured) {
  struct Stop {};
  Choices chosen = choices(kLayers);
  // The observer is called only every so often.
  meddle_ = [](const Kernel& kernel) { return usleep(30'000), kernel; };
  const auto stop = [&](double, std::string_view) {
    if (!chosen.kernel_record(0).timings.empty()) throw Stop();
  };
  EXPECT_THROW(tuner(chosen, stop).tune(kPlenty), Stop);
  const Choices later = choices(kLayers);
  EXPECT_FALSE(later.kernel_record(0).timings.empty());
  EXPECT_GT(later.graph_record().seconds_spent, 0);
  EXPECT_FALSE(is_settled(later.graph_record(), kPlenty));
}

TEST_F(TunerTest, OnlyReadsTheModelsInputs) {
  Choices chosen = choices("x = parameter f32[3000, 3000]; y = reduce x kind=max axes=[1]; output y");
  test::GuardedBuffer sealed(size_t{3000} * 3000 * 4, test::GuardedBuffer::Side::kEnd);
  sealed.seal(Tensor::zeros(DType::kF32, {3000, 3000}).bytes);
  const std::vector<const void*> inputs{sealed.bytes().data()};
  tuner(chosen, {}, inputs).survey_kernels({});
  EXPECT_EQ(chosen.kernel_record(0).timings.size(), 1);
}

TEST_F(TunerTest, MakesUpValidIndicesAndDivisors) {
  for (const char* use : {"y = gather t, i", "y = div i, j", "k = add i, j; y = gather t, k"}) {
    Choices chosen =
        choices(fmt::format("t = parameter i64[2]; i = parameter i64[64]; j = parameter i64[64]; {}; output y", use));
    tuner(chosen).survey_kernels({});
    EXPECT_EQ(chosen.kernel_record(0).timings.size(), 1) << use;
  }
}

TEST_F(TunerTest, AVerdictAppliesToEveryEqualPairAndInLaterCompiles) {
  Choices chosen = choices(kLayers);
  ASSERT_EQ(chosen.schedule().plan.steps.size(), 2);
  ASSERT_EQ(chosen.groups()[0].candidates.size(), 2);
  chosen.record_fusion(0, {false, 1, 2}, chosen.flipped(0));
  chosen.save();
  EXPECT_EQ(chosen.schedule().plan.steps.size(), 4);
  EXPECT_EQ(chosen.adopted().plan.steps.size(), 2);
  EXPECT_EQ(choices(kLayers).fusion_record(0), nullptr);

  chosen.adopt_changes();
  chosen.save();
  EXPECT_EQ(chosen.adopted().plan.steps.size(), 4);
  EXPECT_EQ(choices(kLayers).schedule().plan.steps.size(), 4);
}

/// Gives each whole call a time by its number of steps.
class CallsBySteps final : public CallTimer {
 public:
  explicit CallsBySteps(double seconds_per_step) : seconds_per_step_(seconds_per_step) {}

  bool is_live() const override { return false; }
  Sampler set_up(std::span<const Entrant> entrants) override {
    std::vector<double> seconds;
    for (const Entrant& entrant : entrants)
      seconds.push_back(10 + seconds_per_step_ * static_cast<double>(entrant.schedule->plan.steps.size()));
    return [seconds](int entrant) { return seconds[entrant]; };
  }

 private:
  double seconds_per_step_;
};

TEST_F(TunerTest, AVerdictStandsOnlyIfTheWholeCallGains) {
  for (const bool gains : {false, true}) {
    std::filesystem::remove_all(folder_ / "cache");
    Choices chosen = choices(kLayers);
    chosen.record_fusion(0, {false, 1, 2}, chosen.flipped(0));
    CallsBySteps calls(gains ? -1 : 1);
    Tuner(chosen, code_, {}, {}, {}, &calls).survey_fusions({});
    EXPECT_EQ(chosen.adopted().plan.steps.size(), gains ? 4 : 2);
    const Choices later = choices(kLayers);
    EXPECT_EQ(later.schedule().plan.steps.size(), gains ? 4 : 2);
    EXPECT_NE(later.fusion_record(0), nullptr);
  }
}

TEST_F(TunerTest, AStoredConfigThatIsNotValidIsIgnored) {
  const Choices fresh = choices(kExp);
  Store(folder_ / "cache", {"cpu", "isa", 2, "1"})
      .save({.kernels = {{fresh.uses()[0].key, {"vectors=4 block=3 prefetch=0 split=auto"}}}});
  EXPECT_EQ(choices(kExp).schedule().kernels[0].config_text(), fresh.schedule().kernels[0].config_text());
}

TEST_F(TunerTest, AProducerThatIsTooLargeToStoreIsNotTried) {
  Choices chosen = choices(R"(a = parameter f32[20000]; rows = view a shape=[20000, 20000] strides=[1, 0]
    columns = view a shape=[20000, 20000] strides=[0, 1]; d = sub rows, columns
    y = reduce d kind=max axes=[0]; output y)");
  tuner(chosen).survey_fusions(std::vector{0});
  EXPECT_THAT(chosen.groups()[0].hindrance, ::testing::HasSubstr("MB"));
}

}  // namespace
}  // namespace fusee::tune
