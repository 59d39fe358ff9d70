#include "import/pt2/assertions.h"

#include <algorithm>
#include <array>

#include "graph/value.h"

namespace fusee::pt2 {
namespace {

/// Adds a run-time check of `holds`. A failed check reports its node's origin, so the message is appended to the
/// origin.
void check_when_run(Translation& t, const Origin& origin, Value holds, std::string_view message) {
  const Known* known = t.draft().constants().peek(holds);
  if (known && known->tensor.bytes.at(0) != std::byte{0}) return;
  t.builder().set_origin(message.empty() ? origin : Origin{fmt::format("{}: {}", to_string(origin), message)});
  const Value check = elementwise(ScalarOp::kCheck, t.passed(), holds);
  t.builder().set_origin(origin);
  // Storing the check gives it its own kernel, so it raises before any later op does, and only with its own message.
  t.set_passed(stored(check));
}

void check(Translation& t, const Origin& origin, const Number& holds, std::string_view message) {
  if (const auto* condition = std::get_if<Condition>(&holds);
      condition && t.draft().assumptions().is_unknown(condition->slack)) {
    t.builder().set_origin(origin);
    return t.draft().assumptions().require_at_most(0, condition->slack,
                                                   message.empty() ? "an assertion fails" : message);
  }
  if (const Value* test = std::get_if<Value>(&holds);
      test && test->node().is(ScalarOp::kLe) && t.builder().body() == kNoLoop) {
    const std::optional<Scalar> least = constant_value(test->operand(0));
    if (least && *least >= Scalar(int64_t{0})) t.note_not_negative(test->operand(1));
  }
  // Where the import itself reads the values that become sizes, it must stop at those that the assertion rules out.
  const bool is_needed_now =
      !std::holds_alternative<Value>(holds) || (t.has_sizes_from_values() && !t.draft().allows_phases());
  if (!is_needed_now || t.builder().body() != kNoLoop)
    return check_when_run(t, origin, cast(as_tensor(t.builder(), holds), DType::kBool), message);
  const Number fails = calculate(t.builder(), "not_", std::array{holds});
  require(!std::get<bool>(t.resolve(fails).value), "{}", message.empty() ? "an assertion fails" : message);
}

/// `sign` is ">=" or "<=".
Number compare(Translation& t, const Number& number, std::string_view sign, int64_t bound) {
  return calculate(t.builder(), sign == ">=" ? "ge" : "le", std::array{number, Number(Dim(bound))});
}

Item subject_of(Translation& t, const Operation& operation, const Scope& scope) {
  const Item subject = t.item(operation.arguments.at(0), scope);
  t.note_asserted(subject);
  return subject;
}

std::string_view message_of(const Operation& operation) {
  const auto* text = operation.arguments.size() > 1 ? std::get_if<std::string>(&operation.arguments[1].value) : nullptr;
  return text ? std::string_view(*text) : "";
}

Items on_number(Translation& t, const Operation& operation, const Scope& scope) {
  check(t, origin_of(operation), Translation::number(subject_of(t, operation, scope)), message_of(operation));
  return Items(operation.results.size());
}

Items on_tensor(Translation& t, const Operation& operation, const Scope& scope) {
  const Value x = t.tensor(subject_of(t, operation, scope));
  require(Assumptions::fix(x.type().numel()) == 1, "the tensor does not have one element");
  check_when_run(t, origin_of(operation), cast(reshape(x, {}), DType::kBool), message_of(operation));
  return Items(operation.results.size());
}

/// The bounds are the keywords `min` and `max`. A size is never negative.
template <bool kIsSize>
Items on_range(Translation& t, const Operation& operation, const Scope& scope) {
  const Number number = Translation::number(subject_of(t, operation, scope));
  const auto limit = [&](std::string_view sign, int64_t bound) {
    check(t, origin_of(operation), compare(t, number, sign, bound), fmt::format("it must be {} {}", sign, bound));
  };
  if (kIsSize) limit(">=", 0);
  for (const auto& [name, argument] : operation.keywords) {
    if (const auto* bound = std::get_if<int64_t>(&argument.value)) limit(name == "min" ? ">=" : "<=", *bound);
  }
  return Items(operation.results.size());
}

}  // namespace

Importer find_assertion(std::string_view target) {
  static const std::map<std::string_view, Importer> kImporters{
      {"aten._assert_scalar.default", on_number},
      {"aten._assert_async.default", on_tensor},
      {"aten._assert_async.msg", on_tensor},
      {"aten.sym_constrain_range.default", on_range<false>},
      {"aten.sym_constrain_range_for_size.default", on_range<true>},
  };
  const auto found = kImporters.find(target);
  return found == kImporters.end() ? nullptr : found->second;
}

bool calls_assertions(const Operation& operation) {
  const auto asserts = [](const Operation& inner) { return find_assertion(inner.target) || calls_assertions(inner); };
  return std::ranges::any_of(operation.arguments, [&](const Argument& argument) {
    const auto* block = std::get_if<std::shared_ptr<const Block>>(&argument.value);
    return block && std::ranges::any_of((*block)->operations, asserts);
  });
}

void check_range(Translation& t, const std::string& name, const Number& number, const Range& range) {
  const auto exported_for = [&](std::string_view sign, int64_t bound) {
    check(t, {"the input " + name}, compare(t, number, sign, bound),
          fmt::format("exported for {} {} {}", name, sign, bound));
  };
  // As with sizes, a lower bound of up to 2 may be only an assumption of tracing, so it is not checked.
  if (range.least > 2) exported_for(">=", *range.least);
  if (range.most) exported_for("<=", *range.most);
}

void depend_on_assertions(std::span<Value> outputs, Value passed, const Assumptions& assumptions) {
  if (passed.node().is<op::Constant>()) return;
  const auto cost = [&](Value x) { return x.type().numel() == 0 ? INT64_MAX : assumptions.example(x.type().numel()); };
  const auto smallest = std::ranges::min_element(outputs, {}, cost);
  require<Unsupported>(smallest != outputs.end() && smallest->type().numel() != 0,
                       "it has assertions on values, but no result with any elements, so they would not be checked");
  *smallest = select(passed, *smallest, 0);
}

}  // namespace fusee::pt2
