#include "api/runtime/session.h"

#include <fstream>
#include <thread>

#include "api/compiler/load.h"
#include "testing/graphs.h"
#include "testing/scratch_folder.h"
#include "testing/tensors.h"

namespace fusee::test {
namespace {

/// Each call appends x to a log, and gives the log's sum. The division, which can fail, comes after the append.
constexpr std::string_view kLog = R"(fir 1
symbol n = 2
symbol p = 3
x = parameter i64[2, n]
past = parameter i64[2, p]
present = concat past, x axis=1
sum = reduce present kind=sum axes=[1]
y = div sum, sum
output sum
output y
output present
)";

class Sessions : public ::testing::Test {
 protected:
  Sessions() {
    std::ofstream(folder_ / "m.fir") << kLog;
    model_ = api::load(folder_ / "m.fir", {.threads = 2, .effort = Effort::kNone});
  }

  static std::vector<double> sums(api::Session& session, const std::vector<double>& values) {
    const Tensor x = tensor(DType::kI64, {2, std::ssize(values) / 2}, values);
    std::vector<Tensor> outputs;
    session.run(std::array{api::TensorView{x.dtype, x.shape, x.bytes.data()}}, allocator(outputs));
    return values_of(outputs[0]);
  }

  static api::Allocate allocator(std::vector<Tensor>& tensors) {
    return [&](size_t, DType dtype, std::span<const int64_t> shape) {
      return tensors.emplace_back(Tensor::zeros(dtype, {shape.begin(), shape.end()})).bytes.data();
    };
  }

  ScratchFolder folder_;
  std::shared_ptr<const api::Model> model_;
};

TEST_F(Sessions, GrowWithoutALimitOnManyThreads) {
  std::vector<std::jthread> threads;
  for (int caller = 1; caller <= 4; ++caller) {
    threads.emplace_back([this, caller = static_cast<double>(caller)] {
      api::Session session(model_, std::nullopt);
      for (int calls = 1; calls <= 300; ++calls)
        ASSERT_EQ(sums(session, {caller, 1, 2, 3}), (std::vector<double>{(caller + 1) * calls, 5.0 * calls}));
    });
  }
}

TEST_F(Sessions, RefuseCallsAfterAFailureThatCameAfterAWrite) {
  api::Session session(model_, std::nullopt);
  sums(session, {1, 2});
  api::Session copy = session;
  EXPECT_THROW(sums(session, {-1, 0}), ZeroDivisionError);
  EXPECT_THAT([&] { sums(session, {1, 1}); }, throws("reset the session"));
  std::vector<Tensor> state;
  EXPECT_THAT([&] { session.read_state(0, allocator(state)); }, throws("reset the session"));
  session.reset();
  EXPECT_EQ(sums(session, {5, 6}), (std::vector<double>{5, 6}));
  EXPECT_EQ(sums(copy, {5, 6}), (std::vector<double>{6, 8}));
  copy.read_state(0, allocator(state));
  expect_same_bits(state[0], tensor(DType::kI64, {2, 2}, {1, 5, 2, 6}));
}

TEST_F(Sessions, ServeOneCallAtATime) {
  api::Session session(model_, std::nullopt);
  const Tensor x = tensor(DType::kI64, {2, 1}, {1, 2});
  const auto reenter = [&](size_t, DType, std::span<const int64_t>) -> void* {
    session.reset();
    return nullptr;
  };
  const auto call = [&] { session.run(std::array{api::TensorView{x.dtype, x.shape, x.bytes.data()}}, reenter); };
  EXPECT_THAT(call, throws("in use by another call"));
  EXPECT_EQ(sums(session, {1, 2}), (std::vector<double>{1, 2}));
}

}  // namespace
}  // namespace fusee::test
