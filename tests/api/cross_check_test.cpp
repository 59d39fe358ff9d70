#include "api/compiler/cross_check.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "graph/text.h"
#include "import/source/npy.h"
#include "support/files.h"

namespace fusee::api {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

class CrossCheck : public ::testing::Test {
 protected:
  CrossCheck() { std::ranges::copy(std::array{0.5F, -1.F, 2.F}, input_.data<float>()); }

  /// Runs a chain of three ops on an engine that takes `tanh` for `op`.
  void run(ScalarOp op, bool only_fused = false) const {
    const Engine faulty = [&](Graph graph, std::span<const Tensor> inputs, std::span<const int64_t> sizes) {
      for (Node& node : graph.nodes) {
        if (node.is(ScalarOp::kTanh) && (!only_fused || graph.outputs.size() == 1)) node.op = op::Elementwise{op};
      }
      return engine_of({})(graph, inputs, sizes);
    };
    const Imported model{parse_module("fir 1; x = parameter f32[3]; a = exp x; b = tanh a; y = add b, x; output y")};
    cross_check(model, {{}, {input_.bytes.data()}}, faulty(model.module.main(), {&input_, 1}, {}), faulty,
                folder_.path());
  }

  Tensor input_ = Tensor::zeros(DType::kF32, {3});
  TemporaryFolder folder_;
};

TEST_F(CrossCheck, PassesRightCodeAndWritesNothing) {
  run(ScalarOp::kTanh);
  EXPECT_TRUE(std::filesystem::is_empty(folder_.path()));
}

TEST_F(CrossCheck, NamesTheFirstWrongOpAndSavesItAloneWithItsOperands) {
  EXPECT_THAT([&] { run(ScalarOp::kErf); }, ThrowsMessage<Error>(HasSubstr("tanh disagrees with the interpreter")));
  const std::filesystem::path saved = *std::filesystem::directory_iterator(folder_.path());
  EXPECT_THAT(to_text(parse_module(read_file(saved / "graph.fir"))), AllOf(HasSubstr("tanh"), Not(HasSubstr("exp"))));
  EXPECT_FLOAT_EQ(decode_npy(read_file(saved / "x0.npy")).data<float>()[0], std::exp(0.5F));
}

TEST_F(CrossCheck, SaysWhenOnlyTheFusedCodeIsWrong) {
  EXPECT_THAT([&] { run(ScalarOp::kErf, true); }, ThrowsMessage<Error>(HasSubstr("only when it is fused")));
}

}  // namespace
}  // namespace fusee::api
