#include "compiler/harness.h"
#include "graph/interpreter.h"
#include "graph/scalar.h"
#include "testing/graphs.h"
#include "testing/tensors.h"

namespace fusee::test {
namespace {

/// Enough work for every thread to get some, and not a whole number of vectors.
constexpr int64_t kLength = 50'003;

Tensor filled(DType dtype, int64_t length, double value) {
  return tensor(dtype, {length}, std::vector<double>(length, value));
}

/// The graph takes any x, and then a vector of n ones that is valid. Puts `bad` at several places in that vector.
template <class E>
void expect_fault(const std::string& text, int64_t bad, const std::string& message) {
  const Module module = module_of(fmt::format("symbol n = {}\n{}", kLength, text));
  const std::vector sizes{kLength};
  std::vector<Tensor> inputs = random_inputs(module.main(), 0, sizes);
  Tensor& checked = inputs[1] = filled(inputs[1].dtype, kLength, 1);
  const std::vector<Tensor> expected = interpret(module, inputs, sizes);
  for (const Target& target : runnable_targets()) {
    const Executable executable(compile(module, {.target = target, .threads = 2}));
    for (const int threads : {1, 2, 5}) {
      SCOPED_TRACE(fmt::format("{}, on {} threads:\n{}", describe(target), threads, text));
      for (const int64_t position : {int64_t{0}, kLength / 3, kLength / 2, kLength - 1}) {
        store_scalar(checked.bytes.data(), checked.dtype, position, bad);
        EXPECT_THAT([&] { run_guarded(executable, inputs, sizes, threads); }, throws<E>(message)) << "at " << position;
        store_scalar(checked.bytes.data(), checked.dtype, position, int64_t{1});
      }
      expect_same_bits(run_guarded(executable, inputs, sizes, threads), expected);
    }
  }
}

TEST(Faults, ABadIndexRaisesOnAnyThreadAndTheNextCallWorks) {
  const std::string elements = "x = parameter f32[5]; i = parameter i64[n]; y = gather x, i";
  const std::string rows = "x = parameter i32[5, 3]; i = parameter i64[n]; g = gather x, i from=\"aten.embedding\"\n";
  expect_fault<IndexError>(elements + "; output y", 5, "index 5 ");
  expect_fault<IndexError>(elements + "; output y", -1, "index -1 ");
  expect_fault<IndexError>(elements + " wrap; output y", -6, "index -6 ");
  expect_fault<IndexError>(elements + " wrap; output y", int64_t{1} << 32, "index 4294967296 ");
  expect_fault<IndexError>(rows + "output g", std::numeric_limits<int64_t>::min(), "aten.embedding");
  expect_fault<IndexError>(rows + "y = reduce g kind=sum axes=[0, 1]; output y", 1'000'000'000, "index 1000000000 ");
}

TEST(Faults, ABadIndexOfAScatterRaises) {
  const std::string text =
      R"(x = parameter f32[1, 5, 1]; i = parameter i64[n]; j = view i shape=[1, n, 1] strides=[0, 1, 0]
      one = constant f32 1; ones = view one shape=[1, n, 1] strides=[0, 0, 0]; y = scatter x, j, ones; output y)";
  expect_fault<IndexError>(text, 5, "index 5 ");
  expect_fault<IndexError>(text, -6, "index -6 ");
}

TEST(Faults, AnIntegerDivisionByZeroRaisesOnAnyThreadAndTheNextCallWorks) {
  for (const DType dtype : {DType::kU8, DType::kI32, DType::kI64}) {
    const std::string operands = fmt::format("x = parameter {0}[n]; d = parameter {0}[n]\n", to_string(dtype));
    expect_fault<ZeroDivisionError>(operands + "y = div x, d; output y", 0, "zero");
    expect_fault<ZeroDivisionError>(operands + "r = rem x, d; y = reduce r kind=max axes=[0]; output y", 0, "zero");
  }
}

TEST(Faults, AnyIndexIntoAnEmptyAxisRaisesWithoutReadingIt) {
  const Module module =
      module_of("symbol n; x = parameter f32[n, 3]; i = parameter i64[2]; y = gather x, i wrap; output y");
  const std::vector inputs{Tensor::zeros(DType::kF32, {0, 3}), filled(DType::kI64, 2, 0)};
  for (const Target& target : runnable_targets()) {
    const Executable executable(compile(module, {.target = target}));
    EXPECT_THROW(run_guarded(executable, inputs, std::vector<int64_t>{0}), IndexError) << describe(target);
  }
}

TEST(Faults, ABadIndexAmongFrozenWeightsRaisesToo) {
  const Executable executable(
      compile(module_of("x = parameter f32[3] frozen; i = parameter i64[2] frozen; y = gather x, i; output y")));
  const Tensor x = tensor(DType::kF32, {3}, {7, 8, 9});
  EXPECT_THROW(run_guarded(executable, std::vector{x, filled(DType::kI64, 2, 3)}), IndexError);
  expect_same_bits(run_guarded(executable, std::vector{x, filled(DType::kI64, 2, 2)})[0], filled(DType::kF32, 2, 9));
}

TEST(Faults, LanesThatAreMaskedOffNeverFault) {
  // A lane in a vector's tail or in padding that loaded d as 0 would divide by zero, and index x with -5.
  const std::string faulting = R"(
    symbol n = 8
    x = parameter i64[2]
    d = parameter i64[n]
    five = constant i64 5
    fives = view five shape=[n] strides=[0]
    i = sub d, fives
    g = gather x, i
    q = div g, d
  )";
  for (const std::string ending :
       {"output q", "y = pad q, five before=[3] after=[9]; output y", "y = concat x, q, x, g axis=0; output y",
        "y = reduce q kind=sum axes=[0]; output y", "y = scan q kind=sum axis=0; output y",
        R"(p = pad q, five before=[2] after=[2]; w = view p shape=[n + 2, 3] strides=[1, 1]
           y = reduce w kind=max axes=[1]; output y)"}) {
    const Module module = module_of(faulting + ending);
    for (const Target& target : runnable_targets()) {
      const Executable executable(compile(module, {.target = target}));
      for (const int64_t length : {0, 1, 3, 7, 8, 9, 17, 67}) {
        SCOPED_TRACE(fmt::format("{}, with n = {}: {}", describe(target), length, ending));
        const std::vector inputs{tensor(DType::kI64, {2}, {-20, 45}), filled(DType::kI64, length, 6)};
        const std::vector sizes{length};
        expect_same_bits(run_guarded(executable, inputs, sizes), interpret(module, inputs, sizes));
      }
    }
  }
}

TEST(Faults, ARegisterThatHoldsOnlyPaddingIsNotLoaded) {
  // Part of each load's mask is then a constant, and the rest depends on the row.
  for (const int64_t columns : {4, 8, 16, 24}) {
    for (const std::string_view dtype : {"f32", "f64"}) {
      const Module module = module_of(fmt::format(
          "x = parameter {0}[4, {1}]; r = parameter {0}[4]; b = view r shape=[4, {1}] strides=[1, 0]; s = add x, b\n"
          "fill = constant {0} 1; y = pad s, fill before=[9, 0] after=[1, 2]; output y",
          dtype, columns));
      const std::vector<Tensor> inputs = random_inputs(module.main());
      for (const Target& target : runnable_targets()) {
        SCOPED_TRACE(fmt::format("{}, with {} columns of {}", describe(target), columns, dtype));
        expect_same_bits(run_guarded(Executable(compile(module, {.target = target})), inputs),
                         interpret(module, inputs));
      }
    }
  }
}

}  // namespace
}  // namespace fusee::test
