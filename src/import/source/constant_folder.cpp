#include "import/source/constant_folder.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "graph/data_sizes.h"
#include "graph/interpreter.h"
#include "graph/interpreter_ops.h"
#include "graph/scalar.h"
#include "graph/verify.h"

namespace fusee {
namespace {

using Reach = ConstantFolder::Reach;

/// An f32 holds every whole number up to this.
constexpr int64_t kLargestExactFloat = 1 << 24;
constexpr int64_t kMostPeeked = 64;
constexpr int64_t kMostBytes = int64_t{1} << 30;

/// Empty if an element is no whole number that a Dim can hold.
std::optional<std::vector<Dim>> as_dims(const Known& known) {
  if (known.divisor != 1) return std::nullopt;
  if (!known.dims.empty()) return known.dims;
  std::vector<Dim> dims;
  for (int64_t i = 0; i < known.tensor.numel(); ++i) {
    const Scalar value = load_scalar(known.tensor.bytes.data(), known.tensor.dtype, i);
    const double* real = std::get_if<double>(&value);
    if (real && (*real != std::trunc(*real) || std::abs(*real) > 0x1p24)) return std::nullopt;
    dims.emplace_back(std::get<int64_t>(convert(value, DType::kI64)));
  }
  return dims;
}

Known known_of(const Type& type, std::vector<Dim> dims) {
  Known known{Tensor::zeros(type.dtype, evaluate(type.shape, {}))};
  if (!std::ranges::all_of(dims, &Dim::is_constant)) return {std::move(known.tensor), std::move(dims)};
  for (int64_t i = 0; i < std::ssize(dims); ++i)
    store_scalar(known.tensor.bytes.data(), type.dtype, i, dims[i].constant());
  return known;
}

/// Evaluates a node that only moves elements: numbers the Dims, lets the interpreter move the numbers, and maps back.
std::optional<std::vector<Dim>> move_dims(Node node, const std::vector<const Known*>& operands) {
  std::vector<Dim> all;
  std::vector<Tensor> numbers(operands.size());
  std::vector<const Tensor*> arguments;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (node.is<op::Gather>() && i > 0) {
      if (!operands[i]->dims.empty()) return std::nullopt;
      arguments.push_back(&operands[i]->tensor);
      continue;
    }
    const std::optional<std::vector<Dim>> dims = as_dims(*operands[i]);
    if (!dims) return std::nullopt;
    numbers[i] = Tensor::zeros(DType::kI64, operands[i]->tensor.shape);
    std::iota(numbers[i].data<int64_t>(), numbers[i].data<int64_t>() + dims->size(), std::ssize(all));
    all.insert(all.end(), dims->begin(), dims->end());
    arguments.push_back(&numbers[i]);
  }
  node.type.dtype = DType::kI64;
  const Tensor moved = reference::evaluate_node(node, arguments, {});
  std::vector<Dim> result;
  for (int64_t i = 0; i < moved.numel(); ++i) result.push_back(all.at(moved.data<int64_t>()[i]));
  return result;
}

void require_foldable_size(const Node& node) {
  require(node.type.bytes().constant() <= kMostBytes, "a shape or a branch depends on a tensor of more than {} bytes",
          kMostBytes);
}

std::nullopt_t give_up(const std::set<int>& symbols, Reach reach) {
  if (reach == Reach::kInsist) throw Restart{symbols};
  return std::nullopt;
}

}  // namespace

std::vector<Dim> ConstantFolder::dims(Value x) {
  std::optional<std::vector<Dim>> dims = as_dims(insist(x));
  require(dims.has_value(), "a size or an index is not a whole number");
  return std::move(*dims);
}

const Tensor& ConstantFolder::tensor(Value x) {
  const Known& known = insist(x);
  for (const Dim& dim : known.dims) Assumptions::fix(dim);
  return known.tensor;
}

std::optional<std::vector<Dim>> ConstantFolder::symbolic_dims(Value x) {
  const Known* known = find(x, Reach::kSymbolic);
  return known ? as_dims(*known) : std::nullopt;
}

void ConstantFolder::learn(Value x, const Dim& size) { remember(x.id(), known_of(x.type(), {size})); }

void ConstantFolder::remember(NodeId id, Known known) {
  if (known_.emplace(id, std::move(known)).second) order_.push_back(id);
}

void ConstantFolder::forget_since(size_t count) {
  for (; order_.size() > count; order_.pop_back()) known_.erase(order_.back());
  opaque_.clear();
}

const Known* ConstantFolder::find(Value x, Reach reach) {
  // In a body, a loop state has no single value. Reading an input's values would specialise even the calls that do not
  // run the body.
  if (reach == Reach::kInsist && x.builder().body() != kNoLoop && !known_.contains(x.id()) &&
      x.builder().nesting().varies(x.id())) {
    throw VariesInBody();
  }
  const auto is_hopeless = [&](NodeId id) {
    if (reach == Reach::kInsist) return false;
    const Dim count = x.builder().node(id).type.numel();
    const auto tried = opaque_.find(id);
    return (tried != opaque_.end() && tried->second >= reach) || !count.is_constant() ||
           (reach == Reach::kPeek && count.constant() > kMostPeeked);
  };
  std::vector<NodeId> waiting{x.id()};
  while (!waiting.empty()) {
    const NodeId id = waiting.back();
    const Node& node = x.builder().node(id);
    if (!known_.contains(id) && !is_hopeless(id)) {
      const std::span<const NodeId> needed = needs({&x.builder(), id}, reach);
      const auto missing = std::ranges::find_if(needed, [&](NodeId operand) { return !known_.contains(operand); });
      if (missing != needed.end()) {
        waiting.push_back(*missing);
        continue;
      }
      Operands operands;
      for (const NodeId operand : needed) operands.push_back(&known_.at(operand));
      if (!is_control(node.op)) {
        if (std::optional<Known> known = compute(node, operands, reach)) remember(id, std::move(*known));
      } else if (!operands.empty() || reach == Reach::kInsist) {
        remember(id, follow(id, operands));
      }
    }
    if (!known_.contains(id)) {
      for (const NodeId user : waiting) opaque_[user] = std::max(opaque_[user], reach);
      return nullptr;
    }
    waiting.pop_back();
  }
  return &known_.at(x.id());
}

/// The nodes whose values are needed to evaluate x, given the values known so far. Only insist() enters a branch or a
/// loop.
std::span<const NodeId> ConstantFolder::needs(Value x, Reach reach) {
  const std::span<const NodeId> operands = x.node().operands;
  if (!is_control(x.node().op)) return operands;
  if (x.node().is<op::Capture>()) return operands.first(1);
  if (reach != Reach::kInsist) return {};
  if (const std::vector<int> defined = symbols_defined_by(x.node().op); !defined.empty())
    throw Restart{{defined.begin(), defined.end()}};
  // Only a loop of one trip is entered.
  if (x.node().is<op::Loop>()) return {};
  if (x.node().is<op::State>()) return operands.first(1);
  const Value end = x.operand(0);
  const Node& loop = end.operand(0).node();
  if (x.node().is<op::Final>() && loop.as<op::Loop>()->trips == Dim(1)) {
    const auto condition = known_.find(loop.operands[0]);
    if (condition == known_.end()) return std::span(loop.operands).first(1);
    if (condition->second.tensor.bytes.at(0) == std::byte{0}) return std::span(x.operand(1).node().operands).first(1);
    size_t place = 2;
    while (end.node().operands[place] != operands[1]) place += 2;
    return std::span(end.node().operands).subspan(place + 1, 1);
  }
  if (!detached_.contains(x.id())) detached_.emplace(x.id(), detach(x));
  return detached_.at(x.id()).inputs;
}

/// Evaluates a control node from the values of the nodes that needs() listed.
Known ConstantFolder::follow(NodeId id, const Operands& needed) const {
  const auto loop = detached_.find(id);
  // The index of a single trip needs nothing.
  if (loop == detached_.end()) return needed.empty() ? Known{Tensor::zeros(DType::kI64, {})} : *needed[0];
  std::vector<Tensor> inputs;
  for (const Known* input : needed) {
    for (const Dim& dim : input->dims) Assumptions::fix(dim);
    inputs.push_back(input->tensor);
  }
  return {std::move(interpret(loop->second.graph, inputs)[0])};
}

ConstantFolder::Detached ConstantFolder::detach(Value result) {
  Builder& whole = result.builder();
  const Value end = result.operand(0);
  const NodeId loop = end.node().operands[0];
  const auto is_part = [&](NodeId id) {
    return id == result.id() || id == end.id() || whole.nesting().encloses(loop, whole.nesting().loop_of(id)) ||
           whole.node(id).is<op::Constant>();
  };
  // Drops the loop's operand that names an enclosing loop.
  const auto operands_of = [&](NodeId id) {
    const std::span<const NodeId> all = whole.node(id).operands;
    return id == loop ? all.first(1) : all;
  };
  std::set<NodeId> reached{result.id()};
  // Walks the set backwards. Operands come before their users, so the walk also visits the nodes that it inserts.
  for (auto id = reached.end(); id != reached.begin();) {
    if (is_part(*--id)) reached.insert(operands_of(*id).begin(), operands_of(*id).end());
  }

  Builder builder;
  std::vector<NodeId> inputs;
  std::unordered_map<NodeId, Value> values;
  for (const NodeId id : reached) {
    const Node& node = whole.node(id);
    std::set<int> symbols;
    for (const Dim& dim : dims_of(node)) add_symbols(dim, symbols);
    if (!symbols.empty()) throw Restart{symbols};
    require_foldable_size(node);
    if (!is_part(id)) {
      inputs.push_back(id);
      values[id] = builder.parameter("", node.type);
      continue;
    }
    std::vector<Value> operands;
    for (const NodeId operand : operands_of(id)) operands.push_back(values.at(operand));
    values[id] = builder.add(node.op, operands);
  }
  builder.output("", values.at(result.id()));
  return {builder.finish(), std::move(inputs)};
}

std::optional<Known> ConstantFolder::compute(const Node& node, const Operands& operands, Reach reach) {
  std::set<int> symbols;
  const auto* iota = node.as<op::Iota>();
  for (const Dim& dim : iota ? node.type.shape : dims_of(node)) add_symbols(dim, symbols);
  if (!symbols.empty()) return give_up(symbols, reach);
  if (reach != Reach::kInsist && node.type.bytes().constant() > kMostBytes) return std::nullopt;
  require_foldable_size(node);

  if (const auto* parameter = node.as<op::Parameter>()) {
    Known known{Tensor::zeros(node.type.dtype, evaluate(node.type.shape, {}))};
    if (known.tensor.bytes.empty()) return known;
    const void* elements = read_(*parameter, reach == Reach::kInsist);
    if (!elements) return std::nullopt;
    std::memcpy(known.tensor.bytes.data(), elements, known.tensor.bytes.size());
    return known;
  }
  if (iota) {
    add_symbols(iota->start, symbols);
    add_symbols(iota->step, symbols);
  }
  std::vector<const Tensor*> tensors;
  for (const Known* operand : operands) {
    for (const Dim& dim : operand->dims) add_symbols(dim, symbols);
    tensors.push_back(&operand->tensor);
  }
  try {
    if (symbols.empty()) return Known{reference::evaluate_node(node, tensors, {})};
    if (std::optional<Known> known = scale_or_round(node, operands, reach)) return known;
    std::optional<std::vector<Dim>> dims = compute_dims(node, operands, reach);
    if (dims) return known_of(node.type, std::move(*dims));
  } catch (const Error&) {
    // A bad index is left for the run to report, if it gets there. Symbolic arithmetic that overflows may succeed once
    // the symbols are fixed.
    if (reach == Reach::kInsist && symbols.empty()) throw;
  }
  return give_up(symbols, reach);
}

std::optional<std::vector<Dim>> ConstantFolder::compute_dims(const Node& node, const Operands& operands, Reach reach) {
  if (node.is<op::View>() || node.is<op::Concat>() || node.is<op::Pad>() || node.is<op::Gather>())
    return move_dims(node, operands);
  const int64_t count = node.type.numel().constant();
  std::vector<Dim> result;
  if (const auto* iota = node.as<op::Iota>()) {
    for (int64_t i = 0; i < count; ++i) result.push_back(iota->start + i * iota->step);
    return result;
  }
  std::vector<std::vector<Dim>> columns;
  for (const Known* operand : operands) {
    std::optional<std::vector<Dim>> dims = as_dims(*operand);
    if (!dims) return std::nullopt;
    columns.push_back(std::move(*dims));
  }
  if (const auto* reduce = node.as<op::Reduce>(); reduce && count == 1) {
    std::optional<Dim> total = columns[0][0];
    for (size_t i = 1; total && i < columns[0].size(); ++i) {
      total =
          combine(combiner(reduce->kind, node.type.dtype), node.type.dtype, std::array{*total, columns[0][i]}, reach);
    }
    return total ? std::optional(std::vector{*total}) : std::nullopt;
  }
  const auto* elementwise = node.as<op::Elementwise>();
  if (!elementwise) return std::nullopt;
  for (int64_t i = 0; i < count; ++i) {
    std::vector<Dim> arguments;
    for (const std::vector<Dim>& column : columns) arguments.push_back(column[i]);
    const std::optional<Dim> value = combine(elementwise->op, node.type.dtype, arguments, reach);
    if (!value) return std::nullopt;
    result.push_back(*value);
  }
  return result;
}

/// Follows a size through a float quotient or product with a constant, and the rounding after it. Below
/// kLargestExactFloat, a quotient that is not whole never rounds to a whole number, and so those are exact.
std::optional<Known> ConstantFolder::scale_or_round(const Node& node, const Operands& operands, Reach reach) {
  using enum ScalarOp;
  if (reach == Reach::kPeek || node.type.numel() != 1 || operands.empty() || operands[0]->dims.size() != 1)
    return std::nullopt;
  const Known& x = *operands[0];
  const Dim& size = x.dims[0];
  const auto over = [&](const Dim& numerator, int64_t divisor) {
    const std::optional<Dim> whole = exact_div(numerator, divisor);
    if (whole) return known_of(node.type, {*whole});
    return Known{Tensor::zeros(node.type.dtype, evaluate(node.type.shape, {})), {numerator}, divisor};
  };
  if (x.divisor != 1) {
    if (node.is<op::View>()) return over(size, x.divisor);
    if (node.is(kCeil)) return over(ceil_div(size, x.divisor), 1);
    const bool truncates = node.is(kCast) && is_integer(node.type.dtype) && size_of(node.type.dtype) >= 4;
    if (node.is(kFloor) || (truncates && assumptions_.decide_at_most(0, size) == true))
      return over(floor_div(size, x.divisor), 1);
    return std::nullopt;
  }
  const bool is_wide_float = node.type.dtype == DType::kF32 || node.type.dtype == DType::kF64;
  if (!is_wide_float || !(node.is(kDiv) || node.is(kMul)) || !operands[1]->dims.empty()) return std::nullopt;
  constexpr double kFinestStep = 1024;
  const double number = std::get<double>(load_scalar(operands[1]->tensor.bytes.data(), node.type.dtype, 0));
  const double whole = node.is(kDiv) ? number : number * kFinestStep;
  if (!(whole >= 1 && whole <= kLargestExactFloat && whole == std::trunc(whole))) return std::nullopt;
  const int64_t numerator = node.is(kDiv) ? 1 : static_cast<int64_t>(whole);
  const auto divisor = static_cast<int64_t>(node.is(kDiv) ? whole : kFinestStep);
  const int64_t common = std::gcd(numerator, divisor);
  const Dim scaled = size * (numerator / common);
  if (!stays_within(scaled, kLargestExactFloat, reach)) return std::nullopt;
  return over(scaled, divisor / common);
}

/// For a size from data, this becomes a limit of the graph.
bool ConstantFolder::stays_within(const Dim& value, int64_t limit, Reach reach) {
  if (reach == Reach::kPeek) return false;
  if (!assumptions_.is_unknown(value)) return assumptions_.at_most(value, limit) && assumptions_.at_most(-limit, value);
  const std::string failure = fmt::format("arithmetic on a size goes beyond {}, which its dtype cannot hold", limit);
  assumptions_.require_at_most(max(value, -value), limit, failure);
  return true;
}

std::optional<Dim> ConstantFolder::compare(ScalarOp op, const Dim& a, const Dim& b) {
  const auto truth = [](std::optional<bool> holds, bool wanted) {
    return holds ? std::optional<Dim>(*holds == wanted ? 1 : 0) : std::nullopt;
  };
  switch (op) {
    case ScalarOp::kEq: return truth(assumptions_.decide_same(a, b), true);
    case ScalarOp::kNe: return truth(assumptions_.decide_same(a, b), false);
    case ScalarOp::kCast: return truth(assumptions_.decide_same(a, 0), false);
    case ScalarOp::kLt: return truth(assumptions_.decide_at_most(b, a), false);
    case ScalarOp::kLe: return truth(assumptions_.decide_at_most(a, b), true);
    default: return std::nullopt;
  }
}

/// Applies a scalar op to Dims, if it can. A size itself is assumed to fit in any dtype of four bytes or more.
std::optional<Dim> ConstantFolder::combine(ScalarOp op, DType dtype, std::span<const Dim> operands, Reach reach) {
  using enum ScalarOp;
  const Dim& a = operands.front();
  const Dim& b = operands.back();
  if (dtype == DType::kBool) return reach == Reach::kPeek ? std::nullopt : compare(op, a, b);
  if (size_of(dtype) < 4 || is_unsigned(dtype)) return std::nullopt;
  const auto is_far = [](const Dim& dim) {
    return dim.is_constant() && (dim.constant() > INT64_MAX / 2 || dim.constant() < INT64_MIN / 2);
  };
  const auto unless_it_wraps = [&](const Dim& result) -> std::optional<Dim> {
    if (size_of(dtype) == 8) return result;
    return stays_within(result, is_float(dtype) ? kLargestExactFloat : INT32_MAX, reach) ? std::optional(result)
                                                                                         : std::nullopt;
  };
  switch (op) {
    case kCopy:
    case kCast:
    case kFloor:
    case kCeil: return a;
    case kSelect: return a == 0 ? b : operands[1];
    case kNeg: return -a;
    case kAbs: return max(a, -a);
    case kAdd: return unless_it_wraps(a + b);
    case kSub: return unless_it_wraps(a - b);
    case kMul: return unless_it_wraps(a * b);
    case kMin:
    case kMax:
      // Exporters write extreme integers to mean "no limit", and arithmetic on Dims would overflow with those.
      if (is_far(a) != is_far(b)) {
        const Dim& far = is_far(a) ? a : b;
        return (far.constant() > 0) == (op == kMax) ? far : (is_far(a) ? b : a);
      }
      return op == kMin ? min(a, b) : max(a, b);
    case kDiv:
    case kRem:
      if (reach == Reach::kPeek || is_float(dtype) || assumptions_.decide_at_most(0, a) != true ||
          assumptions_.decide_at_most(1, b) != true) {
        return std::nullopt;
      }
      return op == kDiv ? floor_div(a, b) : mod(a, b);
    default: return std::nullopt;
  }
}

}  // namespace fusee
