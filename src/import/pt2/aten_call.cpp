// Imports one op of a program through the ATen importer's table, and tracks the op's views, writes and size conditions.
#include <algorithm>
#include <array>
#include <utility>

#include "import/aten/sizes.h"
#include "import/pt2/operations.h"
#include "import/pt2/sharing.h"
#include "import/pt2/size_conditions.h"
#include "ops/indexing.h"
#include "support/overloaded.h"

namespace fusee::pt2 {
namespace {

/// Whether the op's first argument was traced as a dense tensor with its channels last.
bool takes_channels_last(const Operation& operation, const Block& block) {
  const TensorInfo* info = operation.arguments.empty() ? nullptr : block.info(operation.arguments[0]);
  if (!info || info->sizes.size() < 4) return false;
  ops::Axes order = ops::axis_range(0, static_cast<int>(info->sizes.size()));
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  for (size_t place = order.size(), step = 1; place-- > 0;) {
    const int64_t size = info->sizes[order[place]].traced;
    if (size != 1 && std::cmp_not_equal(info->strides[order[place]].traced, step)) return false;
    step *= static_cast<size_t>(size);
  }
  return true;
}

bool is_random(const std::string& entry) {
  const auto has = [](const std::string& text, const char* part) { return text.find(part) != std::string::npos; };
  return entry.starts_with("aten.rand") || has(entry, "dropout") || has(aten::signature_of(entry), "generator");
}

class AtenCall {
 public:
  AtenCall(Translation& translation, const Operation& operation, const Scope& scope)
      : translation_(translation), operation_(operation), scope_(scope), writes_(writes_in_place(operation)) {
    call_ = {.op = entry_of(operation.target),
             .module = operation.module,
             .selector = &translation.draft(),
             .channels_last = takes_channels_last(operation, scope.block)};
    for (const Argument& result : operation.results) {
      const TensorInfo* info = scope.block.info(result);
      if (info && !dtype_) dtype_ = info->dtype;
      const std::optional<Shape> shape = info ? translation.sizes(info->sizes) : std::nullopt;
      call_.result_types.push_back(shape ? std::optional(Type{info->dtype, *shape}) : std::nullopt);
    }
    for (const Argument& argument : operation.arguments) call_.arguments.push_back(converted(argument));
    for (const auto& [name, argument] : operation.keywords) call_.keywords.emplace_back(name, converted(argument));
  }

  Items run() {
    check_small_sizes();
    const std::vector<Value> values = import();
    guard_sizes(values);
    Items results;
    for (size_t i = 0; i < values.size(); ++i) results.push_back(values[i] ? place(values[i], i) : Item());
    return results;
  }

 private:
  /// A number that is known only at run time is passed as a tensor. If the op refuses that, resolve_numbers() fixes it.
  aten::Argument converted(const Number& number) {
    const auto* condition = std::get_if<Condition>(&number);
    if (std::holds_alternative<Dim>(number) || (condition && condition->slack.is_constant()))
      return translation_.resolve(number);
    Value x = as_tensor(translation_.builder(), number);
    if (translation_.draft().constants().peek(x)) return translation_.resolve(number);
    if (is_float(x.dtype()) && dtype_ && is_float(*dtype_)) x = cast(x, std::max(*dtype_, DType::kF32));
    numbers_.emplace(x.id(), number);
    return {x};
  }

  aten::Argument converted(const Argument& argument) {
    return std::visit(Overloaded{[&](const Argument::Name&) {
                                   const Item item = translation_.item(argument, scope_);
                                   return item.is_number() ? converted(Translation::number(item))
                                                           : aten::Argument{translation_.tensor(item)};
                                 },
                                 [&](const Argument::List& list) {
                                   aten::Argument::List items;
                                   for (const Argument& item : list) items.push_back(converted(item));
                                   return aten::Argument{std::move(items)};
                                 },
                                 [](int64_t whole) { return aten::Argument{Dim(whole)}; },
                                 [](const std::shared_ptr<const Block>&) { return aten::Argument(); },
                                 [](const auto& plain) { return aten::Argument{plain}; }},
                      argument.value);
  }

  /// Applies `change` to each argument and each item of a list. Returns whether any of those calls returned true.
  bool change_each(const std::function<bool(aten::Argument&)>& change) {
    bool changed = false;
    const auto visit = [&](aten::Argument& argument) {
      changed = change(argument) || changed;
      auto* list = std::get_if<aten::Argument::List>(&argument.value);
      for (size_t i = 0; list && i < list->size(); ++i) changed = change((*list)[i]) || changed;
    };
    for (aten::Argument& argument : call_.arguments) visit(argument);
    for (auto& [name, argument] : call_.keywords) visit(argument);
    return changed;
  }

  // The next four are remedies for a call that the ATen importer refused. Each returns whether it changed the call.

  /// A random op needs a seed and the types of its results. Where traced sizes are not trusted, all sizes are fixed.
  bool prepare_draws() {
    if (!is_random(call_.op)) return false;
    call_.seed = cast(translation_.draft().random().bits({}), DType::kI64);
    for (size_t i = 0; i < call_.result_types.size() && !translation_.trusting(); ++i) {
      const TensorInfo* info = scope_.block.info(operation_.results[i]);
      if (!info) continue;
      Shape shape;
      for (const Size& size : info->sizes)
        shape.emplace_back(size.expression.empty() ? size.traced : translation_.example(size));
      if (std::ranges::find(shape, Dim(-1)) == shape.end()) call_.result_types[i] = Type{info->dtype, shape};
    }
    return true;
  }

  /// The file has the dtypes that autocast chose, but not its casts.
  bool apply_autocast() {
    return scope_.autocast && dtype_ && is_float(*dtype_) && change_each([&](aten::Argument& argument) {
             Value* x = std::get_if<Value>(&argument.value);
             if (!x || !is_float(x->dtype()) || x->dtype() == DType::kF64 || x->dtype() == *dtype_ ||
                 numbers_.contains(x->id()))
               return false;
             *x = cast(*x, *dtype_);
             return true;
           });
  }

  /// Drops the expected result types, because an in-place op may compute in a wider dtype than it stores.
  bool forget_types() { return writes_ && !std::exchange(call_.result_types, {}).empty(); }

  bool resolve_numbers() {
    return change_each([&](aten::Argument& argument) {
      const Value* x = std::get_if<Value>(&argument.value);
      if (!x || !numbers_.contains(x->id())) return false;
      argument = translation_.resolve(numbers_.at(x->id()));
      return true;
    });
  }

  /// Throws Restart or TracedSizesInvalid if another import may get further.
  void try_other_sizes() {
    std::vector<Value> operands;
    Restart restart;
    change_each([&](aten::Argument& argument) {
      if (const Value* x = std::get_if<Value>(&argument.value)) operands.push_back(*x);
      if (const Dim* size = std::get_if<Dim>(&argument.value)) add_symbols(*size, restart.symbols);
      return false;
    });
    restart_with_fixed_sizes(operands);
    if (!restart.symbols.empty()) throw std::move(restart);
    if (translation_.trusting() && has_small_size(translation_.builder())) throw TracedSizesInvalid();
  }

  std::vector<Value> import() {
    constexpr std::array kRemedies{&AtenCall::prepare_draws, &AtenCall::apply_autocast, &AtenCall::forget_types,
                                   &AtenCall::resolve_numbers};
    for (size_t next = 0;; ++next) {
      try {
        return aten::import_op(translation_.builder(), call_);
      } catch (const Unsupported&) {
        while (next < kRemedies.size() && !(this->*kRemedies[next])()) ++next;
        if (next < kRemedies.size()) continue;
        try_other_sizes();
        throw;
      }
    }
  }

  /// Guards the sizes that eager refuses. A call that fails a guard triggers a new import, which then raises here.
  void guard_sizes(std::span<const Value> results) {
    if (translation_.builder().symbols().empty() && !translation_.has_sizes_from_values()) return;
    for (Requirement& condition : size_conditions(translation_.builder(), call_, results)) {
      const std::string cause = condition.failure;
      condition.failure = fmt::format("{} cannot run if {}", to_string(origin_of(operation_)), cause);
      require(translation_.draft().assumptions().add(std::move(condition)), "{}", cause);
    }
  }

  /// PyTorch took each symbol to be at least 2. Where that decided the shape of a slice or a squeeze, it needs a guard.
  void check_small_sizes() {
    const bool squeezes = call_.op.starts_with("aten.squeeze.");
    const Value* x = call_.arguments.empty() ? nullptr : std::get_if<Value>(&call_.arguments[0].value);
    const size_t symbols = translation_.builder().symbols().size();
    if ((!squeezes && call_.op != "aten.slice.Tensor") || !x || symbols == 0 || !numbers_.empty()) return;
    if (call_.result_types.size() != 1 || !call_.result_types[0]) return;
    const Shape& expected = call_.result_types[0]->shape;
    Assumptions& assumptions = translation_.draft().assumptions();
    aten::Invocation probe = call_;
    probe.result_types.clear();
    for (int axis = 0; squeezes && axis < x->rank(); ++axis) {
      if (x->size(axis).is_constant()) continue;
      probe.arguments[0] = {slice(*x, axis, 0, 1)};
      const bool dropped = aten::import_op(translation_.builder(), probe)[0].rank() != std::ssize(expected);
      if (dropped && assumptions.same(x->size(axis), 1)) throw TracedSizesInvalid();
    }
    if (squeezes) return;
    const Shape own = aten::import_op(translation_.builder(), probe)[0].shape();
    for (const int64_t small : {0, 1}) {
      const std::vector<int64_t> sizes(symbols, small);
      for (size_t axis = 0; axis < std::min(own.size(), expected.size()); ++axis) {
        if (own[axis].evaluate(sizes) != expected[axis].evaluate(sizes) && !assumptions.same(own[axis], expected[axis]))
          throw TracedSizesInvalid();
      }
    }
  }

  /// The operand that result `index` aliases. When the traced sizes are not trusted, all sizes are fixed, and the
  /// example's sizes can also make the result a view.
  std::optional<OperandPlace> viewed(size_t index) {
    const std::optional<OperandPlace> traced = viewed_operand(operation_, index, scope_.block);
    if (traced || translation_.trusting() || translation_.has_sizes_from_values()) return traced;
    return viewed_operand(operation_, index, scope_.block,
                          [&](const Size& size) { return translation_.example(size); });
  }

  /// The tensor that result `index` is: a new one, a view, or the first argument itself.
  Item place(Value value, size_t index) {
    if (call_.seed && !writes_) return translation_.add(value);
    const std::optional<OperandPlace> shared = writes_ ? OperandPlace() : viewed(index);
    if (!shared && may_be_view(operation_, scope_.block))
      return translation_.add_possible_view(value, translation_.item(operation_.arguments[0], scope_));
    if (!shared) return translation_.add(value);
    Item self = translation_.item(operand_at(operation_, *shared), scope_);
    translation_.tensor(self);  // Guards the sizes that decide whose memory it shares.
    if (writes_) {
      translation_.write(self, value);
      return self;
    }
    if (aten::sharing_of(call_.op) == aten::Sharing::kIfUnchanged) return self;
    if (!replayed_) replayed_ = std::make_shared<const aten::Invocation>(call_);
    self.content =
        translation_.aliases().add_view(std::get<aten::Aliases::Id>(self.content), value, replayed_, *shared, index);
    return self;
  }

  Translation& translation_;
  const Operation& operation_;
  const Scope& scope_;
  aten::Invocation call_;
  std::shared_ptr<const aten::Invocation> replayed_;
  bool writes_;
  std::optional<DType> dtype_;        ///< Of the first result.
  std::map<NodeId, Number> numbers_;  ///< The numbers that are passed as tensors.
};

}  // namespace

Items import_aten(Translation& translation, const Operation& operation, const Scope& scope) {
  return AtenCall(translation, operation, scope).run();
}

}  // namespace fusee::pt2
