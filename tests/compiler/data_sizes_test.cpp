// Graphs whose sizes come from data: their results, and what they refuse.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <thread>

#include "compiler/compile.h"
#include "compiler/harness.h"
#include "graph/interpreter.h"
#include "graph/text.h"
#include "runtime/executable.h"
#include "support/error.h"
#include "testing/random.h"
#include "testing/sized_graph.h"

namespace fusee::test {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

void expect_equal(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    EXPECT_EQ(actual[i].shape, expected[i].shape) << "output " << i;
    EXPECT_TRUE(actual[i].bytes == expected[i].bytes) << "output " << i;
  }
}

Tensor integers(std::initializer_list<int64_t> values) {
  Tensor tensor = Tensor::zeros(DType::kI64, {std::ssize(values)});
  std::ranges::copy(values, tensor.data<int64_t>());
  return tensor;
}

class SizesFromData : public ::testing::TestWithParam<uint64_t> {};

TEST_P(SizesFromData, AgreeWithTheInterpreterOnEachOfManyCalls) {
  const std::string text = to_text(random_sized_graph(GetParam()));
  SCOPED_TRACE(text);
  const CrashNote note(text);
  const Module module = parse_module(text);
  ASSERT_EQ(to_text(module), text);
  const Target target = runnable_targets()[GetParam() % runnable_targets().size()];
  const Executable executable(compile(module, {.target = target, .threads = 2, .fuse = GetParam() % 3 != 0}));
  for (const int64_t count : {9, 0, 1, 30, 3, 9}) {
    SCOPED_TRACE(count);
    const std::vector inputs{random_digits(GetParam() + count, count)};
    const std::vector sizes{count};
    expect_equal(executable(inputs, sizes, {.count = 2}), interpret(module, inputs, sizes));
  }
}

INSTANTIATE_TEST_SUITE_P(Seed, SizesFromData, ::testing::ValuesIn(seeds(24)),
                         [](const auto& test) { return std::to_string(test.param); });

constexpr std::string_view kFront = R"(fir 1
  symbol k
  x = parameter i64[4]; count = parameter i64[1]
  read = read_sizes count symbols=[k] from="Front"
  y = view x shape=[k] strides=[1] from="Front"; output y)";

TEST(SizeFromData, ThatIsOutOfRangeIsAnErrorAndLeavesTheProgramUsable) {
  const Module module = parse_module(std::string(kFront));
  const Executable executable(compile(module, {}));
  const std::vector<std::pair<int64_t, std::string>> cases{
      {-1, "Front: a size from data is -1"},
      {kLargestSizeFromData + 1, "must be from 0 to 2147483647"},
      {5, "with k = 5: Front: a view reaches past the end of its operand"}};
  for (const auto& [count, message] : cases) {
    const std::vector inputs{integers({1, 2, 3, 4}), integers({count})};
    EXPECT_THAT([&] { executable(inputs); }, ThrowsMessage<Error>(HasSubstr(message)));
    EXPECT_THAT([&] { interpret(module, inputs); }, ThrowsMessage<Error>(HasSubstr(message)));
  }
  expect_equal(executable(std::vector{integers({1, 2, 3, 4}), integers({2})}), {integers({1, 2})});
}

TEST(SizeFromData, MayDifferBetweenThreadsThatCallAtOnce) {
  const Executable executable(compile(parse_module(std::string(kFront)), {}));
  const auto call = [&](int64_t count) {
    for (int i = 0; i < 200; ++i)
      EXPECT_EQ(executable(std::vector{integers({1, 2, 3, 4}), integers({count})})[0].numel(), count);
  };
  const std::jthread other(call, 1);
  call(4);
}

TEST(SizeFromData, MustBeDefinedOnceBeforeItIsUsedAndStayInItsLoop) {
  const auto refusal = [](const std::string& body, const std::string& message) {
    EXPECT_THAT([&] { parse_module("fir 1\n symbol k\n c = parameter i64[1]\n" + body); },
                ThrowsMessage<Error>(HasSubstr(message)));
  };
  refusal("y = iota size=k; r = read_sizes c symbols=[k]; output y, r", "which no node before it defines");
  refusal("r = read_sizes c symbols=[k]; d = neg c; s = read_sizes d symbols=[k]; output r, s", "defines a size again");
  refusal("r = read_sizes c symbols=[2*k]; output r", "what it defines is no symbol");
  refusal(R"(t = constant bool true; i = loop t trips=2; own = capture c, i; r = read_sizes own symbols=[k]
             end = repeat i, t; y = iota size=k; output y)",
          "from the body of a loop that has ended");
}

}  // namespace
}  // namespace fusee::test
