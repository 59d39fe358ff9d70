// Compiled loops and branches, against the interpreter.
#include "compiler/harness.h"
#include "graph/interpreter.h"
#include "graph/text.h"
#include "ops/control.h"
#include "ops/indexing.h"
#include "testing/graphs.h"
#include "testing/tensors.h"

namespace fusee::test {
namespace {

using ops::Values;
using Sizes = std::vector<int64_t>;

/// At each of the sizes, and with the same bits however it is fused and on any number of threads.
void expect_right(const Module& module, const std::vector<Sizes>& all_sizes, uint64_t seed = 0) {
  const Executable fused(compile(module, {.threads = 2}));
  const Executable unfused(compile(module, {.fuse = false}));
  for (const Sizes& sizes : all_sizes) {
    SCOPED_TRACE(::testing::PrintToString(sizes));
    const std::vector<Tensor> inputs = random_inputs(module.main(), seed++, sizes);
    const std::vector<Tensor> outputs = run_guarded(fused, inputs, sizes);
    expect_close(outputs, interpret(module, inputs, sizes));
    expect_same_bits(run_guarded(fused, inputs, sizes, 3), outputs);
    expect_same_bits(run_guarded(unfused, inputs, sizes, 2), outputs);
  }
}

constexpr std::string_view kRecurrence = R"(symbol t = 9; symbol n = 4; yes = constant bool true
  x = parameter f32[t, n, 48]; first = parameter f32[n, 48]; w = parameter f32[48, 48] frozen
  i = loop yes trips=t; h = state first, i
  tenth = constant f32 0.1; tenths = view tenth shape=[48, 48] strides=[0, 0]; small = mul w, tenths
  shift = exp first; row = gather x, i; p = matmul h, small; q = add p, row; r = sub q, shift; next = tanh r
  end = repeat i, yes, h, next; last = final end, h; all = stacked end, next trips=t; output last, all)";

TEST(Loops, ARecurrenceRunsAtAnyLength) {
  expect_right(module_of(kRecurrence), {{9, 4}, {0, 4}, {1, 1}, {3, 0}, {4, 300}, {200, 1}});
}

TEST(Loops, WhatIsTheSameOnEachTripIsDoneBefore) {
  const Program program = compile(module_of(kRecurrence));
  EXPECT_EQ(program.prepare.outputs.size(), 1);
  EXPECT_TRUE(program.prepare.loops.empty());
  ASSERT_EQ(program.run.loops.size(), 1);
  // The exp and the first state come before the product with its epilogue, the row and the next state.
  EXPECT_EQ(program.run.loops[0].begin, 2);
  EXPECT_EQ(program.run.loops[0].end, 5);
}

TEST(Loops, StatesMaySwapStayOrFollowTheIndex) {
  expect_right(module_of(R"(symbol t = 3; symbol n = 5; yes = constant bool true; zero = constant i64 0
    x = parameter f32[n, 2]; y = parameter f32[n, 2]; z = parameter f32[2*n]
    i = loop yes trips=t; a = state x, i; b = state y, i; c = state z, i; same = state x, i; k = state zero, i
    flat = view a shape=[2*n] strides=[1]; back = view c shape=[n, 2] strides=[2, 1]
    e = repeat i, yes, a, b, b, back, c, flat, same, same, k, i
    p = final e, a; q = final e, b; r = final e, c; s = final e, same; u = final e, k
    v = stacked e, a trips=t; w = stacked e, x trips=t; output p, q, r, s, u, v, w, p)"),
               {{0, 5}, {1, 5}, {2, 5}, {7, 1}, {4, 60'000}});
}

TEST(Loops, AConditionThatIsAStateIsReadBeforeItMovesOn) {
  expect_right(module_of(R"(yes = constant bool true; no = constant bool false; x = parameter f32[4]
    i = loop yes; go = state yes, i; s = state x, i; twice = add s, s
    e = repeat i, go, go, no, s, twice; y = final e, s; output y)"),
               {{}});
}

TEST(Loops, AFunctionThatLoopsMayBeCalledInALoopAndTwice) {
  expect_right(module_of(R"(symbol t = 3
    function power { x = parameter f32[5]; yes = constant bool true; i = loop yes trips=t; s = state x, i
                     p = mul s, x; e = repeat i, yes, s, p; y = final e, s; output y, x }
    x = parameter f32[5]; yes = constant bool true; a = call power(x); m = neg x; b = call power(m)
    i = loop yes trips=t; s = state a, i; c = call power(s); d = call power(s) result=1; n = sub d, c; h = tanh n
    e = repeat i, yes, s, h; y = final e, s; output y, b)"),
               {{0}, {1}, {4}});
}

TEST(Loops, AFaultEndsALoopThatWouldNeverEnd) {
  const Module module = module_of(R"(symbol n = 50000; yes = constant bool true; x = parameter f32[3, n]
    zero = constant f32 0; zeros = view zero shape=[n] strides=[0]
    i = loop yes; s = state zeros, i; row = gather x, i; sum = add s, row; t = tanh sum
    e = repeat i, yes, s, t; y = final e, s; output y)");
  const Executable executable(compile(module, {.threads = 2}));
  const Sizes sizes{50'000};
  const std::vector<Tensor> inputs = random_inputs(module.main(), 0, sizes);
  EXPECT_THAT([&] { interpret(module, inputs, sizes); }, throws<IndexError>("index 3 "));
  for (const int threads : {1, 3})
    EXPECT_THAT([&] { run_guarded(executable, inputs, sizes, threads); }, throws<IndexError>("index 3 "));
}

TEST(Branches, OnlyTheSideThatIsTakenFaults) {
  Builder builder;
  const Value flag = builder.parameter("flag", {DType::kBool, {}});
  const Value table = builder.parameter("table", {DType::kI64, {3}}, true);
  const Value k = builder.parameter("k", {DType::kI64, {}}, true);
  const auto indexed = [&] { return Values{ops::take(table, 0, k)}; };
  const auto divided = [&] { return Values{60 / k}; };
  builder.output("y", ops::branch(flag, indexed, divided)[0]);
  const Executable executable(compile({{builder.finish()}}));
  const auto run = [&](double flag, double k) {
    const std::vector inputs{tensor(DType::kBool, {}, {flag}), tensor(DType::kI64, {3}, {7, 8, 9}),
                             tensor(DType::kI64, {}, {k})};
    return values_of(run_guarded(executable, inputs)[0])[0];
  };
  EXPECT_EQ(run(1, 0), 7);
  EXPECT_EQ(run(0, 5), 12);
  EXPECT_THAT([&] { run(1, 5); }, throws<IndexError>("index 5 "));
  EXPECT_THAT([&] { run(0, 0); }, throws<ZeroDivisionError>("division by zero"));
}

TEST(Branches, DoTheirWorkInsideWithPackedWeightsAndCopyNothing) {
  Builder builder;
  const Value flag = builder.parameter("flag", {DType::kBool, {}});
  const Value x = builder.parameter("x", {DType::kF32, {4, 32}});
  const Value w = builder.parameter("w", {DType::kF32, {32, 32}}, true);
  const auto product = [&] { return Values{tanh(builder.add(op::MatMul{}, {x, transpose(w, 0, 1)}))}; };
  builder.output("y", ops::branch(flag, product, [&] { return Values{exp(x)}; })[0]);
  const Program program = compile({{builder.finish()}});
  EXPECT_EQ(program.prepare.outputs.size(), 1);
  ASSERT_EQ(program.run.loops.size(), 2);
  for (const Loop& side : program.run.loops) {
    ASSERT_EQ(side.end - side.begin, 1);
    EXPECT_EQ(program.run.steps[side.begin].buffers.back().space, Location::Space::kOutput);
  }
}

TEST(Branches, MustAgreeInType) {
  Builder builder;
  const Value flag = builder.parameter("flag", {DType::kBool, {}});
  const Value x = builder.parameter("x", {DType::kF32, {4}});
  EXPECT_THAT([&] { ops::branch(flag, [&] { return Values{x}; }, [&] { return Values{slice(x, 0, 0, 3)}; }); },
              throws<Unsupported>("gives f32[3] in place of f32[4]"));
  EXPECT_EQ(builder.body(), kNoLoop);
}

/// Nests loops and branches over i64[n, 3], whose arithmetic is exact, so that any buffer that is overwritten shows.
class RandomNest {
 public:
  explicit RandomNest(uint64_t seed) : random_(seed) {}

  Module make() {
    const Type type{DType::kI64, {builder_.symbol("n", 4), 3}};
    Values known{builder_.parameter("x", type), builder_.parameter("y", type)};
    extend(known, 3, 6);
    for (const Value& value : std::span(known).last(3)) builder_.output("", value);
    return {{builder_.finish()}};
  }

 private:
  /// The latest are likeliest.
  Value pick(const Values& known) { return known.rbegin()[std::min(random_.below(ssize(known)), random_.below(8))]; }

  Value condition(const Values& known) {
    return equal(reshape(reduce(ReduceKind::kSum, pick(known), {0, 1}), {}) & 2, 0);
  }

  /// The results of a body that sees `known`.
  Values body(Values known, int depth, size_t count) {
    extend(known, depth - 1, random_.below(4));
    Values results;
    while (results.size() < count) results.push_back(pick(known));
    return results;
  }

  void extend(Values& known, int depth, int steps) {
    for (; steps > 0; --steps) {
      const Values fresh = depth > 0 && random_.chance(0.5) ? control(known, depth) : Values{arithmetic(known)};
      known.insert(known.end(), fresh.begin(), fresh.end());
    }
  }

  Value arithmetic(const Values& known) {
    const Value a = pick(known);
    const Value b = pick(known);
    switch (random_.below(6)) {
      case 0: return a * 3 + b;
      case 1: return ops::flip(a, {0});
      case 2: return a / (b | 1);
      case 3:
      case 4: return with_one_column_replaced(a, b);
      default: return a - reduce(ReduceKind::kSum, b, {random_.below(2)});
    }
  }

  /// In each row of `a`, by a scatter.
  Value with_one_column_replaced(Value a, Value b) {
    const Value first = reshape(slice(b, 1, 0, 1), {a.size(0), 1, 1});
    return reshape(builder_.add(op::Scatter{}, {reshape(a, {a.size(0), 3, 1}), first & 1, first + 7}), a.shape());
  }

  Values control(const Values& known, int depth) {
    const size_t count = random_.between(1, 3);
    if (random_.chance(0.4)) {
      const auto side = [&] { return body(known, depth, count); };
      return ops::branch(condition(known), side, side);
    }
    const bool counted = random_.chance(0.6);
    const Value first = counted ? Value() : condition(known);
    const Dim trips = random_.chance(0.3) ? min(Dim::symbol(0), 2) : random_.between(0, 3);
    auto [results, stacks] =
        ops::loop(builder_, trips, first, body(known, 0, count), [&](Value index, const Values& states) {
          Values inside = known;
          inside.push_back(pick(known) + index);
          inside.insert(inside.end(), states.begin(), states.end());
          Values next = body(inside, depth, count + 1);
          const Values extra{next.back()};
          next.pop_back();
          return counted ? ops::Trip{next, extra} : ops::Trip{next, {}, condition(extra)};
        });
    for (const Value& stack : stacks) {
      results.push_back(
          reshape(reduce(ReduceKind::kSum, stack * (ops::positions(stack, 0) + 1), {0}), known[0].shape()));
    }
    return results;
  }

  Random random_;
  Builder builder_;
};

TEST(Loops, ThatAreNestedAtRandomAgreeWithTheInterpreter) {
  for (const uint64_t seed : seeds(25)) {
    const std::string text = to_text(RandomNest(seed).make());
    SCOPED_TRACE(fmt::format("with seed {}:\n{}", seed, text));
    std::vector<Sizes> all_sizes{{0}, {1}, {4}, {4}, {5}};
    if (seed % 5 == 0) all_sizes.push_back({4000});
    expect_right(parse_module(text), all_sizes, seed);
    if (HasFailure()) return;
  }
}

TEST(Aliases, HoldInRandomNestsOfLoops) {
  for (const uint64_t seed : seeds(40)) {
    const Module module = RandomNest(seed).make();
    SCOPED_TRACE(fmt::format("with seed {}:\n{}", seed, to_text(module)));
    const int first = static_cast<int>(seed % 3);
    const std::vector<OutputAlias> aliases{{first, 0}, {(first + 1) % 3, 1}};
    const Executable executable(compile(module, {.threads = 2, .aliases = aliases}));
    const Sizes sizes{5};
    std::vector<Tensor> inputs = random_inputs(module.main(), seed, sizes);
    const std::vector<Tensor> expected = interpret(module, inputs, sizes);
    expect_same_bits(run_guarded(executable, inputs, sizes), expected);

    std::vector<Tensor> outputs(3, Tensor::zeros(DType::kI64, {5, 3}));
    for (const auto [output, input] : aliases) outputs[output] = inputs[input];
    const std::vector<const void*> from{outputs[aliases[0].output].bytes.data(),
                                        outputs[aliases[1].output].bytes.data()};
    const std::vector<void*> to{outputs[0].bytes.data(), outputs[1].bytes.data(), outputs[2].bytes.data()};
    executable.run(sizes, from, nullptr, to, {.count = 2});
    expect_same_bits(outputs, expected);
    if (HasFailure()) return;
  }
}

TEST(Loops, RunInSegmentsThatFreeInputsAndAllocateOutputs) {
  const Module module = module_of(R"(yes = constant bool true
    a = parameter f32[1100000]; b = parameter f32[1100000]; c = parameter f32[1100000]
    first = neg a
    i = loop yes trips=3; s = state b, i; t = add s, first; next = reduce t kind=max axes=[0]
    wide = view next shape=[1100000] strides=[0]; u = sub t, wide; end = repeat i, yes, s, u; second = final end, s
    third = add second, c; output first, second, third)");
  const Executable executable(compile(module, {.threads = 2}));
  std::vector<Tensor> inputs = random_inputs(module.main());
  const std::vector<Tensor> expected = interpret(module, inputs);
  const std::vector<const void*> from{inputs[0].bytes.data(), inputs[1].bytes.data(), inputs[2].bytes.data()};
  std::vector<Tensor> outputs(3, Tensor::zeros(DType::kF32, {1'100'000}));
  std::vector<void*> to(3);
  std::vector<int> spent;
  executable.run({}, from, nullptr, to, {.count = 2}, [&](const Segment& segment) {
    for (const int input : segment.spent_inputs)
      std::ranges::fill(inputs[spent.emplace_back(input)].bytes, std::byte{1});
    for (const int output : segment.new_outputs) to[output] = outputs[output].bytes.data();
  });
  EXPECT_EQ(spent, (std::vector{0, 1}));
  expect_same_bits(outputs, expected);
}

}  // namespace
}  // namespace fusee::test
