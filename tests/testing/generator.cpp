#include "testing/generator.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "support/error.h"

namespace fusee::test {
namespace {

/// A value that may be further than this from the interpreter's would test too little, and is dropped.
constexpr double kLargestError = 5e-3;

}  // namespace

std::vector<Bounded> Generator::generate(const std::string& name, int64_t steps) {
  using G = Generator;
  static constexpr auto kSteps = std::to_array<Step>(
      {&G::elementwise_step, &G::elementwise_step, &G::elementwise_step, &G::arithmetic_step, &G::arithmetic_step,
       &G::cast_step,        &G::iota_step,        &G::view_step,        &G::view_step,       &G::view_step,
       &G::reshape_step,     &G::pad_step,         &G::concat_step,      &G::gather_step,     &G::reduce_step,
       &G::reduce_step,      &G::scan_step,        &G::call_step,        &G::softmax_step,    &G::norm_step,
       &G::pool_step,        &G::matmul_step,      &G::matmul_step,      &G::conv_step,       &G::conv_step,
       &G::attention_step,   &G::scatter_step,     &G::sort_step});
  while (steps > 0) {
    const Bounded next = (this->*random_.pick(kSteps))();
    if (!fits(next.shape()) || next.value.rank() > 6 || next.error > kLargestError) continue;
    values_.push_back(next);
    --steps;
  }

  // Whatever nothing uses is an output. So are a few others, which may be parameters or come twice.
  std::vector<bool> used(builder_.size());
  std::vector<Bounded> outputs;
  for (NodeId id = builder_.size(); id-- > 0;) {
    const auto found = std::ranges::find(values_, id, [](const Bounded& x) { return x.value.id(); });
    if (found != values_.end() && !used[id]) outputs.push_back(*found);
    if (found == values_.end() && !used[id]) continue;
    for (const NodeId operand : builder_.node(id).operands) used[operand] = true;
  }
  while (random_.chance(0.3)) outputs.push_back(random_.pick(values_));
  for (size_t i = 0; i < outputs.size(); ++i) builder_.output(fmt::format("out{}", i), outputs[i].value);
  graph_.module.functions.push_back(builder_.finish(name));
  return outputs;
}

Dim Generator::any_size() {
  if (!builder_.symbols().empty() && random_.chance(0.45)) {
    const Dim symbol = Dim::symbol(random_.below(2));
    return random_.pick<Dim>({symbol, symbol, symbol, symbol, symbol + 1, 2 * symbol, 3 * symbol + 2, 16 * symbol});
  }
  if (random_.chance(0.015)) return 0;
  if (random_.chance(most_elements_ > 100'000 ? 0.5 : 0.1)) return random_.pick({48, 63, 64, 65, 100, 128, 257, 1031});
  return random_.pick({1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 13, 15, 16, 17, 24, 31, 32, 33});
}

Shape Generator::any_shape(int rank, int64_t share) {
  Shape shape;
  for (int axis = 0; axis < rank; ++axis) shape.push_back(any_size());
  while (!fits({numel(shape), share}) && numel(shape) != 1) shape[random_.below(rank)] = random_.between(1, 3);
  return shape;
}

std::vector<int> Generator::any_axes(int rank) {
  if (random_.chance(0.4)) return {rank - 1};
  std::vector<int> axes = random_.permutation(rank);
  axes.resize(random_.between(1, rank));
  return axes;
}

DType Generator::any_dtype() { return random_.chance(0.5) ? DType::kF32 : random_.pick(kDTypes); }
DType Generator::any_wide_float() { return random_.chance(0.8) ? DType::kF32 : DType::kF64; }

double Generator::largest(const Dim& dim) const {
  return static_cast<double>(dim.evaluate(std::vector(builder_.symbols().size(), RandomGraph::kLargestSymbol)));
}

Bounded Generator::parameter(const Type& type, const InputRule& rule, bool frozen) {
  if (caller_) return bind(caller_->parameter(type, rule, frozen));
  const Value value = builder_.parameter(fmt::format("p{}", graph_.rules.size()), type, frozen);
  graph_.rules.push_back(rule);
  if (!is_float(type.dtype) || rule.kind == InputRule::Kind::kAwkward) return {value};
  return rule.kind == InputRule::Kind::kWhole ? Bounded{value, 4, 0, true} : Bounded{value, 1};
}

Bounded Generator::any_parameter(const Type& type) {
  using enum InputRule::Kind;
  const InputRule rule{random_.pick({kSmall, kSmall, kSmall, kWhole, kAwkward})};
  return parameter(type, rule, random_.chance(0.25));
}

Bounded Generator::bind(const Bounded& argument) {
  arguments_.push_back(argument.value);
  return argument.as(builder_.parameter(fmt::format("a{}", arguments_.size()), argument.value.type()));
}

Bounded Generator::any_value(int least_rank) {
  for (auto recent = values_.rbegin(); recent != values_.rend(); ++recent) {
    if (recent->value.rank() >= least_rank && random_.chance(0.7)) return *recent;
  }
  const int rank = std::max(least_rank, random_.pick({0, 1, 1, 2, 2, 2, 3, 3, 4}));
  return values_.emplace_back(any_parameter({any_dtype(), any_shape(rank)}));
}

Bounded Generator::any_real(int least_rank) {
  const Bounded x = any_value(least_rank);
  return cast(x, x.dtype() == DType::kF64 ? DType::kF64 : DType::kF32);
}

Bounded Generator::operand(const Type& type) {
  if (random_.chance(0.5)) {
    if (const std::optional<Bounded> earlier = earlier_value(type)) return *earlier;
  }
  return random_.chance(0.5) ? rearranged_parameter(type) : any_parameter(type);
}

Bounded Generator::exact_operand(const Type& type) {
  const Bounded x = operand(type);
  return x.exact() ? x : any_parameter(type);
}

std::optional<Bounded> Generator::earlier_value(const Type& type) {
  std::vector<Bounded> castable;
  std::ranges::copy_if(values_, std::back_inserter(castable),
                       [&](const Bounded& x) { return can_cast(x, type.dtype); });
  if (castable.empty()) return std::nullopt;
  for (const int i : random_.permutation(static_cast<int>(castable.size()))) {
    if (castable[i].shape() == type.shape) return cast(castable[i], type.dtype);
  }

  // Any strides will do, negative and overlapping ones too, as long as the view stays inside.
  const Bounded x = random_.pick(castable);
  const Dim available = x.value.type().numel();
  if (!available.is_constant() || available == 0) return std::nullopt;
  int64_t room = available.constant() - 1;
  op::View strided{type.shape, std::vector<Dim>(type.rank())};
  for (const int axis : random_.permutation(type.rank())) {
    const int64_t steps = std::max<int64_t>(std::llround(largest(type.shape[axis])) - 1, 1);
    const int64_t stride = std::min(room / steps, random_.pick<int64_t>({1, 1, 2, 3, 7, 16, 100}));
    room -= stride * steps;
    const bool backward = random_.chance(0.25);
    strided.strides[axis] = backward ? -stride : stride;
    if (backward) strided.offset += stride * steps;
  }
  strided.offset += random_.between(0, room);
  return view(cast(x, type.dtype), std::move(strided));
}

Bounded Generator::rearranged_parameter(const Type& type) {
  std::vector<int> stored = random_.permutation(type.rank());
  if (random_.chance(0.6)) stored.resize(random_.between(0, type.rank()));
  Shape shape;
  for (const int axis : stored) shape.push_back(type.shape[axis]);
  const std::vector<Dim> strides = dense_strides(shape);
  op::View arranged{type.shape, std::vector<Dim>(type.rank())};
  for (size_t i = 0; i < stored.size(); ++i) arranged.strides[stored[i]] = strides[i];
  // An empty result may drop its empty axis, and what is left must not be huge.
  return fits(shape) ? view(any_parameter({type.dtype, shape}), std::move(arranged)) : any_parameter(type);
}

/// Views are left unmerged, as that is a job for the passes.
Bounded Generator::view(const Bounded& x, op::View view) { return x.as(builder_.add(std::move(view), {x.value})); }

}  // namespace fusee::test
