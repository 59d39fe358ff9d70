// Imports the higher-order ops, which call subgraphs: branches, loops, and regions of no_grad or autocast.
#include "ops/control.h"

#include "import/aten/sizes.h"
#include "import/pt2/assertions.h"
#include "import/pt2/size_conditions.h"
#include "ops/indexing.h"

namespace fusee::pt2 {
namespace {

const Block& block_at(const Operation& operation, size_t i) {
  const auto* block = std::get_if<std::shared_ptr<const Block>>(&operation.arguments.at(i).value);
  require(block != nullptr, "its argument {} is no graph", i);
  return **block;
}

/// The items of the arguments from `first` up to `end`, with lists flattened.
Items operands(Translation& t, const Operation& operation, const Scope& scope, size_t first, size_t end = SIZE_MAX) {
  Operation part;
  for (size_t i = first; i < std::min(end, operation.arguments.size()); ++i)
    part.arguments.push_back(operation.arguments[i]);
  Items items;
  for_each_argument(part, [&](const Argument& argument) { items.push_back(t.item(argument, scope)); });
  // Reading each tensor now refreshes any view that a write has left stale, so that this does not happen inside a body.
  for (const Item& item : items) {
    if (item.is_tensor()) t.tensor(item);
  }
  return items;
}

Items with_grad_mode(Translation& t, const Operation& operation, const Scope& scope) {
  return t.run_block(block_at(operation, 1), operands(t, operation, scope, 2), scope.autocast);
}

Items subgraph(Translation& t, const Operation& operation, const Scope& scope) {
  return t.run_block(block_at(operation, 0), operands(t, operation, scope, 2), scope.autocast);
}

Items with_autocast(Translation& t, const Operation& operation, const Scope& scope) {
  const bool* enabled = std::get_if<bool>(&operation.arguments.at(2).value);
  return t.run_block(block_at(operation, 4), operands(t, operation, scope, 5), scope.autocast || !enabled || *enabled);
}

Items joined(Items first, const Items& more) {
  first.insert(first.end(), more.begin(), more.end());
  return first;
}

ops::Values values_of(Translation& t, const Items& items) {
  ops::Values values;
  for (const Item& item : items) values.push_back(t.value(item));
  return values;
}

/// Wraps each value as a tensor or as a number, whichever the block declares for the corresponding name.
Items items_of(Translation& t, const ops::Values& values, const Block& block, const Argument::List& names) {
  Items items;
  for (const Value& value : values)
    items.push_back(block.info(names.at(items.size())) ? t.add(value) : Item{Number(value)});
  return items;
}

Value truth_of(Value x) { return cast(reshape(x, {}), DType::kBool); }

/// Removes the last of the values, which is Translation::passed() on its way into or out of a body.
void take_passed(Translation& t, ops::Values& values) {
  t.set_passed(values.back());
  values.pop_back();
}

Items branch(Translation& t, const Operation& operation, const Scope& scope) {
  const Value condition = truth_of(t.value(t.item(operation.arguments.at(0), scope)));
  const Items given = operands(t, operation, scope, 3);
  const Value passed = t.passed();
  const bool asserts = calls_assertions(operation);
  // A side that has assertions returns Translation::passed() as one more result.
  const auto side = [&](bool taken) {
    t.set_passed(passed);
    ops::Values values = values_of(t, t.run_block(block_at(operation, taken ? 1 : 2), given, scope.autocast));
    if (asserts) values.push_back(t.passed());
    return values;
  };
  const auto finish = [&](ops::Values results) {
    if (asserts) take_passed(t, results);
    return items_of(t, results, scope.block, operation.results);
  };
  try {
    if (!t.draft().constants().peek(condition)) {
      return finish(
          ops::branch(condition, [&] { return side(true); }, [&] { return side(false); }, t.draft().allows_phases()));
    }
  } catch (const Unsupported&) {   // NOLINT(bugprone-empty-catch): the sides differ in rank.
  } catch (const VariesInBody&) {  // NOLINT(bugprone-empty-catch): a shape in one depends on values.
  } catch (const Error&) {
    // The side that refuses a size of 0 or 1 may not be the one that is taken.
    if (!has_small_size(t.builder())) throw;
  }
  return finish(side(std::get<bool>(t.resolve(condition).value)));
}

/// Rewrites the sizes of the next states to the same symbolic expressions as the current `states` have.
ops::Values conform_to_states(ops::Values values, const ops::Values& states) {
  for (size_t i = 0; i < states.size(); ++i) values.at(i) = aten::conform(values.at(i), states[i].shape());
  return values;
}

/// As ops::loop. Assertions in the body pass from trip to trip as one more state.
ops::Looped loop(Translation& t, const Operation& operation, const Scope& scope, const std::optional<Dim>& trips,
                 Value condition, ops::Values first, const ops::LoopBody& body) {
  if (!calls_assertions(operation)) return ops::loop(t.builder(), trips, condition, first, body);
  for (const Item& item : operands(t, operation, scope, 0)) t.note_asserted(item);
  first.push_back(t.passed());
  ops::Looped looped = ops::loop(t.builder(), trips, condition, first, [&](Value index, ops::Values states) {
    take_passed(t, states);
    ops::Trip trip = body(index, states);
    trip.states.push_back(t.passed());
    return trip;
  });
  take_passed(t, looped.states);
  return looped;
}

Items while_loop(Translation& t, const Operation& operation, const Scope& scope) {
  const Items others = operands(t, operation, scope, 3);
  const auto run = [&](size_t i, const ops::Values& states) {
    const Block& block = block_at(operation, i);
    const Items arguments = joined(items_of(t, states, block, block.inputs), others);
    return values_of(t, t.run_block(block, arguments, scope.autocast));
  };
  const ops::Values first = values_of(t, operands(t, operation, scope, 2, 3));
  const ops::Looped looped = loop(t, operation, scope, std::nullopt, truth_of(run(0, first).at(0)), first,
                                  [&](Value, const ops::Values& states) {
                                    const ops::Values next = conform_to_states(run(1, states), states);
                                    return ops::Trip{.states = next, .again = truth_of(run(0, next).at(0))};
                                  });
  return items_of(t, looped.states, scope.block, operation.results);
}

/// Imports scan (with states) and map (without). The op's arguments are the body, the initial states if any, the
/// tensors to iterate over, and the other values that the body reads.
template <bool kHasStates>
Items walk(Translation& t, const Operation& operation, const Scope& scope) {
  constexpr size_t kWalked = kHasStates ? 2 : 1;
  const Block& block = block_at(operation, 0);
  const ops::Values walked = values_of(t, operands(t, operation, scope, kWalked, kWalked + 1));
  const Items others = operands(t, operation, scope, kWalked + 1);
  const auto body = [&](Value index, const ops::Values& states) {
    ops::Values given = states;
    for (const Value& x : walked) given.push_back(ops::take(x, 0, index));
    const Items arguments = joined(items_of(t, given, block, block.inputs), others);
    const ops::Values results = conform_to_states(values_of(t, t.run_block(block, arguments, scope.autocast)), states);
    const auto rows = results.begin() + std::ssize(states);
    return ops::Trip{{results.begin(), rows}, {rows, results.end()}};
  };
  for (const Value& x : walked) require(x.rank() > 0, "it cannot walk along a tensor of rank 0");
  ops::Looped looped = loop(t, operation, scope, walked.at(0).size(0), {},
                            values_of(t, operands(t, operation, scope, 1, kWalked)), body);
  looped.states.insert(looped.states.end(), looped.stacks.begin(), looped.stacks.end());
  return items_of(t, looped.states, scope.block, operation.results);
}

}  // namespace

Importer find_control(std::string_view target) {
  static const std::map<std::string_view, Importer> kImporters{
      {"higher_order.wrap_with_set_grad_enabled", with_grad_mode},
      {"higher_order.wrap_with_autocast", with_autocast},
      {"higher_order.invoke_subgraph", subgraph},
      {"higher_order.cond", branch},
      {"higher_order.while_loop", while_loop},
      {"higher_order.scan", walk<true>},
      {"higher_order.map_impl", walk<false>},
  };
  const auto found = kImporters.find(target);
  return found == kImporters.end() ? nullptr : found->second;
}

}  // namespace fusee::pt2
