// Tuning that calls pay for. The tests call until something has happened, however long that takes.
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "compiler/compiled_function.h"
#include "testing/graphs.h"
#include "testing/scratch_folder.h"
#include "testing/tensors.h"
#include "tune/background.h"

namespace fusee::test {
namespace {

class LiveTuningTest : public ::testing::Test {
 protected:
  /// Calls with so many rows, and expects the bits of the first program.
  class Caller {
   public:
    Caller(const LiveTuningTest& test, int64_t rows)
        : function_(*test.function_),
          sizes_{rows},
          inputs_(random_inputs(test.module_.main(), rows, sizes_)),
          expected_((*function_.first_executable())(inputs_, sizes_)) {}

    void operator()() const { expect_same_bits((*function_.executable_for(sizes_))(inputs_, sizes_), expected_); }

   private:
    const CompiledFunction& function_;
    std::vector<int64_t> sizes_;
    std::vector<Tensor> inputs_;
    std::vector<Tensor> expected_;
  };

  CompileSettings settings() const {
    CompileSettings settings = settings_from({.cache_dir = folder_.path()}, 1, false);
    settings.serves_calls = true;
    return settings;
  }

  bool has_store() const { return std::filesystem::exists(folder_ / "tuning.db"); }

  Module module_ = module_of(R"(symbol n = 256; x = parameter f32[n, 256]; y = reduce x kind=max axes=[1]
                                w = parameter f32[256, 256]; p = matmul x, w; z = reduce p kind=sum axes=[1]
                                output y, z)");
  ScratchFolder folder_;
  std::unique_ptr<CompiledFunction> function_ = std::make_unique<CompiledFunction>(module_, settings());
};

TEST_F(LiveTuningTest, OneCallMeasuresNothing) {
  EXPECT_FALSE(function_->wants_tuning(std::vector<int64_t>{256}));
  Caller(*this, 256)();
  function_.reset();
  EXPECT_FALSE(has_store());
}

TEST_F(LiveTuningTest, ThreadsAtSeveralSizesKeepTheirBits) {
  std::vector<std::jthread> threads;
  for (const int64_t rows : {256, 250, 1024}) {
    threads.emplace_back([this, rows] {
      const Caller call(*this, rows);
      while (!has_store() && !HasFailure()) call();
    });
  }
  threads.clear();
  EXPECT_TRUE(has_store());
}

TEST_F(LiveTuningTest, ATurnGivesWayToAListingAndToAForkedChild) {
  const Caller call(*this, 256);
  // A race is on once a call gets another executable than the one before it.
  const auto call_until_racing = [&] {
    const std::vector<int64_t> sizes{256};
    for (const auto usual = function_->executable_for(sizes); function_->executable_for(sizes) == usual;) call();
  };
  call_until_racing();
  EXPECT_FALSE(function_->compilation()->kernel_texts().empty());
  call_until_racing();
  const pid_t child = fork();
  call();
  if (child == 0) _exit(HasFailure() ? 1 : 0);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(LiveTuningTest, AQueuedTurnGoesOnInAForkedChild) {
  const std::array callers{Caller(*this, 256), Caller(*this, 1024), Caller(*this, 4096)};
  for (size_t i = 0; !tune::are_turns_waiting(); ++i) callers[i % callers.size()]();
  const pid_t child = fork();
  if (child == 0) {
    for (size_t i = 0; tune::are_turns_waiting(); ++i) callers[i % callers.size()]();
    _exit(HasFailure() ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace fusee::test
