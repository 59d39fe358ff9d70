// If, Loop and Scan, and the sequences and optionals that they pass around. Where possible, they become native branches
// and loops, which run in the compiled code. Otherwise the branch is chosen, or the loop unrolled, at import time.
#include <algorithm>
#include <ranges>

#include "graph/verify.h"
#include "import/onnx/table.h"

namespace fusee::onnx {
namespace {

using namespace ops;

Value tensor_of(const Item& item) {
  require<Unsupported>(static_cast<bool>(item.value), "its condition, or an output of its body, is no tensor");
  return item.value;
}

Values tensors_of(std::span<const Item> items) {
  Values values;
  for (const Item& item : items) values.push_back(tensor_of(item));
  return values;
}

Value condition_of(const Item& item) { return cast(scalar(tensor_of(item)), DType::kBool); }

bool is_true(const Call& c, const Item& condition) {
  return c.translation().constants().dims(scalar(tensor_of(condition)))[0] != 0;
}

bool depends_on_data(const Item& item) { return item.value && item.value.builder().nesting().varies(item.value.id()); }

/// Returns what `build` gives, or nothing if it fails.
///
/// Every Error is swallowed on purpose. A native branch or loop fails for many valid models, as when a state changes
/// its rank, and such a failure looks like a mistake in the model. A real mistake is raised again by the caller's next
/// import, unless it is in a branch or body that does not run. Restart is no Error, and passes through.
template <class Build>
auto attempt(const Call& c, Build build) -> std::optional<decltype(build())> {
  std::optional<decltype(build())> built;
  try {
    c.draft().attempt([&] { built = build(); });
  } catch (const VariesInBody&) {  // NOLINT(bugprone-empty-catch)
  } catch (const Error&) {         // NOLINT(bugprone-empty-catch)
  }
  return built;
}

/// Calls `build` to import the node as a native branch or loop. Returns nothing if that fails, now or on an earlier
/// try, and the caller then chooses the branch or unrolls the loop.
template <class Build>
auto try_native(const Call& c, Build build) -> std::optional<decltype(build())> {
  if (c.translation().declined().contains(&c.node())) return std::nullopt;
  auto built = attempt(c, build);
  if (!built) c.translation().declined().insert(&c.node());
  return built;
}

/// Thrown to build a loop again, once more of its states' axes are known to change.
struct StateResizes {};

/// The states that a body returns, with their sizes rewritten as the expressions of the states that it took. With
/// `resizing`, an axis whose size changes is added to that instead.
Values next_states(const Call& c, std::span<const Item> given, const Values& taken, Resizing* resizing = nullptr) {
  Values states = tensors_of(given.first(taken.size()));
  bool found_more = false;
  for (size_t i = 0; i < states.size(); ++i) {
    require(states[i].rank() == taken[i].rank(), "a state changes its rank");
    for (int axis = 0; axis < taken[i].rank(); ++axis) {
      if (resizing && std::ranges::count(resizing->at(i), axis) > 0) continue;
      const Dim change = states[i].size(axis) - taken[i].size(axis);
      if (resizing && (c.is_unknown(change) || c.translation().assumptions().example(change) != 0)) {
        resizing->at(i).insert(std::ranges::lower_bound(resizing->at(i), axis), axis);
        found_more = true;
      } else {
        states[i] = c.with_size(states[i], axis, taken[i].size(axis));
      }
    }
  }
  if (found_more) throw StateResizes();  // NOLINT(misc-throw-by-value-catch-by-reference)
  return states;
}

/// The scan output of a loop that runs zero times, with the type that its body declares.
Value empty_scan_output(const Call& c, const ValueInfo& declared) {
  Shape shape{0};
  for (const ValueInfo::Axis& axis : declared.shape.value_or(std::vector<ValueInfo::Axis>()))
    shape.emplace_back(std::max<int64_t>(axis.size, 0));
  return broadcast_to(c.number(dtype_of(declared.type), 0), shape);
}

/// One side of a branch on data. If the example's sizes do not fit it, other calls' may, as with a model that has a
/// side for each sampling rate. It is then imported for any sizes.
Values side_of(const Call& c, std::string_view name) {
  const auto run = [&] { return tensors_of(c.run(c.graph(name), {})); };
  Assumptions& assumptions = c.translation().assumptions();
  if (!c.draft().allows_phases() || assumptions.ignores_example()) return run();
  if (std::optional<Values> results = attempt(c, run)) return *results;
  assumptions.set_ignores_example(true);
  try {
    Values results = run();
    assumptions.set_ignores_example(false);
    return results;
  } catch (const Restart&) {
    fail("a side fits neither the example's sizes nor all");
  }
}

Results native_if(const Call& c) {
  const NodeId first = c.builder().size();
  const Values results = branch(
      condition_of(c[0]), [&] { return side_of(c, "then_branch"); }, [&] { return side_of(c, "else_branch"); },
      c.draft().allows_phases());
  // Sizes need only fit the branch that is taken, so each branch's size requirements become guards, not errors.
  for (const Requirement& needed : size_requirements(c.builder(), first))
    c.require_at_most(0, max(needed.slack, -needed.elements), needed.failure);
  return results;
}

Results if_else(Call& c) {
  const Value condition = condition_of(c[0]);
  if (!c.translation().constants().symbolic_dims(condition)) {
    if (std::optional<Results> results = try_native(c, [&] { return native_if(c); })) return *results;
    // Exporters write a squeeze of an axis that may not be 1 as an If, whose sides differ in rank.
    if (c.translation().assumptions().ignores_example()) {
      c.require_at_most(1, c.draft().sizes(condition)[0], "the sizes do not fit the branch that is taken");
      return c.run(c.graph("then_branch"), {});
    }
  }
  return c.run(c.graph(is_true(c, c[0]) ? "then_branch" : "else_branch"), {});
}

/// A Loop's maximum trip count, if it has one that is a constant or follows from sizes.
std::optional<Dim> counted_trips(const Call& c) {
  const std::optional<std::vector<Dim>> count =
      c.has(0) ? c.translation().constants().symbolic_dims(c[0]) : std::nullopt;
  return count ? std::optional(count->at(0)) : std::nullopt;
}

/// The body's arguments: the index, the condition and the states. The first two become vectors of one element if the
/// body declares them so.
std::vector<Item> loop_arguments(const GraphProto& body, Value index, Value condition, std::span<const Item> states) {
  std::vector<Item> arguments{index, condition};
  for (size_t i = 0; i < 2; ++i) {
    const auto& declared = body.inputs.at(i).shape;
    if (declared && !declared->empty()) arguments[i] = reshape(arguments[i].value, {1});
  }
  arguments.insert(arguments.end(), states.begin(), states.end());
  return arguments;
}

/// Whether the body gives its input `i` as its output `i - 1`. tf2onnx carries weights in that way.
bool passes_through(const GraphProto& body, size_t i) {
  std::string_view name = body.outputs.at(i - 1).name;
  for (const NodeProto& node : std::views::reverse(body.nodes)) {
    if (std::ranges::count(node.outputs, name) == 0) continue;
    if (node.full_op() != "Identity" || node.inputs.size() != 1) return false;
    name = node.inputs[0];
  }
  return name == body.inputs.at(i).name;
}

/// `resizing` is null if no size may come from data.
Results native_loop(Call& c, const GraphProto& body, Resizing* resizing) {
  const bool stacks_now = !resizing && body.outputs.size() + 1 > c.count();
  require(!stacks_now || (c.has(0) && is_true(c, c[1])), "its trips are not known");
  // A trip count that depends on data becomes part of the condition.
  std::optional<Dim> trips = stacks_now ? c.dims(0).at(0) : counted_trips(c);
  if (trips) trips = trips->is_constant() ? std::max<int64_t>(trips->constant(), 0) : max(*trips, 0);
  const Value count = c.has(0) && !trips ? cast(scalar(c[0]), DType::kI64) : Value();
  const auto and_count = [&](Value condition, Value index) { return count ? condition & (index < count) : condition; };

  Values initial = tensors_of(std::span(c.items()).subspan(2));
  const Value yes = c.number(DType::kBool, 1);
  std::vector<bool> is_constant;
  for (Value& state : initial) {
    is_constant.push_back(passes_through(body, is_constant.size() + 2));
    if (is_constant.back()) state = broadcast_to(yes, {0});
  }
  const Value first = and_count(stacks_now ? yes : condition_of(c[1]), c.size(0));
  const auto trip = [&](Value index, const Values& states) {
    // The body reads a value that it does not change from outside, so that weights stay weights.
    Results given(states);
    for (size_t i = 0; i < states.size(); ++i) {
      if (is_constant[i]) given[i] = c.item(i + 2);
    }
    std::vector<Item> results = c.run(body, loop_arguments(body, index, yes, given));
    for (size_t i = 0; i < states.size(); ++i) {
      if (is_constant[i]) results[i + 1] = states[i];
    }
    const Value again = condition_of(results[0]);
    require(c.has(0) || !is_always(again.node()), "it never ends");
    return Trip{next_states(c, std::span(results).subspan(1), states, resizing),
                tensors_of(std::span(results).subspan(1 + states.size())), and_count(again, index + 1)};
  };
  const Looped looped =
      loop(c.builder(), trips, first, initial, trip, resizing ? std::optional(*resizing) : std::nullopt);
  Results results(looped.states);
  for (size_t i = 0; i < results.size(); ++i) {
    if (is_constant[i]) results[i] = c.item(i + 2);
  }
  results.insert(results.end(), looped.stacks.begin(), looped.stacks.end());
  return results;
}

Results native_loop(Call& c, const GraphProto& body) {
  if (!c.draft().allows_phases()) return native_loop(c, body, nullptr);
  Resizing& resizing = c.translation().resizing_of(c.node());
  resizing.resize(c.count() - 2);
  while (true) {
    try {
      Results results;
      c.draft().attempt([&] { results = native_loop(c, body, &resizing); });
      return results;
    } catch (const StateResizes&) {  // NOLINT(bugprone-empty-catch)
    }
  }
}

/// Without `insist`, returns nothing on meeting a condition that depends on data.
std::optional<Results> unrolled_loop(Call& c, const GraphProto& body, bool insist) {
  const int64_t trips = c.has(0) ? c.integers(0).at(0) : std::numeric_limits<int64_t>::max();
  // The condition, and then the carried values.
  std::vector<Item> state(c.items().begin() + 1, c.items().end());
  std::vector<std::vector<Value>> gathered(body.outputs.size() - state.size());
  for (int64_t trip = 0; trip < trips; ++trip) {
    if (!insist && depends_on_data(state[0])) return std::nullopt;
    if (!is_true(c, state[0])) break;
    const std::vector<Item> results =
        c.run(body, loop_arguments(body, c.size(trip), c.number(DType::kBool, 1), std::span(state).subspan(1)));
    std::copy_n(results.begin(), state.size(), state.begin());
    for (size_t i = 0; i < gathered.size(); ++i) gathered[i].push_back(tensor_of(results[state.size() + i]));
  }
  Results results(state.begin() + 1, state.end());
  for (size_t i = 0; i < gathered.size(); ++i)
    results.emplace_back(gathered[i].empty() ? empty_scan_output(c, body.outputs[state.size() + i])
                                             : stack(gathered[i], 0));
  return results;
}

Results any_loop(Call& c) {
  const GraphProto& body = c.graph("body");
  require<Unsupported>(c.count() >= 2 && body.outputs.size() + 1 >= c.count(), "its body has too few outputs");
  // The specification would ignore the body's condition here. ONNX Runtime obeys it, and onnxscript's `break` needs
  // that.
  if (!c.has(1)) c.items()[1] = c.number(DType::kBool, 1);
  std::optional<Results> results;
  if (is_short(counted_trips(c).value_or(0))) results = unrolled_loop(c, body, false);
  if (!results) results = try_native(c, [&] { return native_loop(c, body); });
  return results ? *results : *unrolled_loop(c, body, true);
}

/// Runs a Scan's body along the first axis of each source.
Looped scan_sources(const Call& c, const Values& initial, const Values& sources) {
  const GraphProto& body = c.graph("body");
  require<Unsupported>(body.outputs.size() >= initial.size(), "its body has too few outputs");
  const auto body_for = [&](bool native) {
    return [&, native](Value index, const Values& states) {
      std::vector<Item> arguments(states.begin(), states.end());
      for (const Value& source : sources) arguments.emplace_back(take(source, 0, index));
      const std::vector<Item> results = c.run(body, std::move(arguments));
      return Trip{native ? next_states(c, results, states) : tensors_of(std::span(results).first(states.size())),
                  tensors_of(std::span(results).subspan(states.size()))};
    };
  };
  const Dim& length = sources[0].size(0);
  if (!is_short(length)) {
    if (auto looped = try_native(c, [&] { return loop(c.builder(), length, {}, initial, body_for(true)); }))
      return *looped;
  }
  if (fix(length) > 0) return unroll(c.builder(), fix(length), initial, body_for(false));
  Looped looped{initial};
  for (size_t i = initial.size(); i < body.outputs.size(); ++i)
    looped.stacks.push_back(empty_scan_output(c, body.outputs[i]));
  return looped;
}

/// `inputs` holds the initial states, followed by the tensors to scan.
std::vector<Value> scan_once(const Call& c, const std::vector<Value>& inputs) {
  const int64_t scanned = c.integer("num_scan_inputs");
  require<Unsupported>(scanned >= 1 && scanned <= std::ssize(inputs), "it has {} inputs, of which {} cannot be scanned",
                       inputs.size(), scanned);
  const size_t states = inputs.size() - scanned;
  std::vector<Value> sources;
  for (int64_t i = 0; i < scanned; ++i) {
    const Value x = inputs[states + i];
    Value moved = move_axes(x, axis_of(c.list("scan_input_axes", scanned, 0)[i], x.rank()), 0);
    if (i > 0) c.require_same(moved.size(0), sources[0].size(0), "its inputs differ in length");
    if (i > 0) moved = c.with_size(moved, 0, sources[0].size(0));
    const bool backward = c.list(c.opset() < 9 ? "directions" : "scan_input_directions", scanned, 0)[i] != 0;
    sources.push_back(backward ? flip(moved, {0}) : moved);
  }

  auto [results, stacks] = scan_sources(c, {inputs.begin(), inputs.end() - scanned}, sources);
  for (size_t i = 0; i < stacks.size(); ++i) {
    const Value all = c.list("scan_output_directions", stacks.size(), 0)[i] != 0 ? flip(stacks[i], {0}) : stacks[i];
    results.push_back(move_axes(all, 0, axis_of(c.list("scan_output_axes", stacks.size(), 0)[i], all.rank())));
  }
  return results;
}

/// In opset 8, every input and output has a leading batch axis.
Results scan_all(Call& c) {
  if (c.opset() >= 9) return scan_once(c, c.all());
  require<Unsupported>(!c.has(0), "Fusee does not support sequence_lens");
  std::vector<std::vector<Value>> outputs(c.outputs());
  for (int64_t member = 0; member < fix(c[1].size(0)); ++member) {
    std::vector<Value> inputs;
    for (size_t i = 1; i < c.count(); ++i) inputs.push_back(take(c.ranked(i, 1, kMaxRank), 0, c.size(member)));
    const std::vector<Value> results = scan_once(c, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i].push_back(results.at(i));
  }
  Results results;
  for (const std::vector<Value>& members : outputs) results.emplace_back(stack(members, 0));
  return results;
}

/// Reads input `i` as a position in the sequence, or takes `otherwise`. `beyond` is 1 if the position just past the
/// last item is valid.
int64_t sequence_position(const Call& c, size_t i, int64_t otherwise, int64_t beyond) {
  const int64_t size = std::ssize(c.sequence(0));
  const int64_t given = c.has(i) ? c.integers(i).at(0) : otherwise;
  require(given >= -size && given < size + beyond, "a sequence of {} has no position {}", size, given);
  return given < 0 ? given + size : given;
}

}  // namespace

Entries control_entries() {
  const auto same = [](Call& c) { return Results{c.count() > 0 ? c.items()[0] : Item()}; };
  return {
      {"If", kPlain, if_else},
      {"Loop", kPlain, any_loop},
      {"Scan", kPlain, scan_all},
      {"Optional", kPlain, same},
      {"OptionalGetElement", kPlain, same},
      {"OptionalHasElement", kPlain, [](Call& c) { return c.number(DType::kBool, int64_t{c.has(0)}); }},
      {"SequenceEmpty", kPlain, [](Call&) { return Results{Item(std::vector<Value>())}; }},
      {"SequenceConstruct", kPlain, [](Call& c) { return Results{Item(c.all())}; }},
      {"SequenceLength", kPlain, [](Call& c) { return c.size(std::ssize(c.sequence(0))); }},
      {"SequenceAt", kPlain, [](Call& c) { return c.sequence(0)[sequence_position(c, 1, 0, 0)]; }},
      {"SequenceInsert", kPlain,
       [](Call& c) {
         std::vector<Value> list = c.sequence(0);
         list.insert(list.begin() + sequence_position(c, 2, std::ssize(list), 1), c[1]);
         return Results{Item(list)};
       }},
      {"SequenceErase", kPlain,
       [](Call& c) {
         std::vector<Value> list = c.sequence(0);
         list.erase(list.begin() + sequence_position(c, 1, -1, 0));
         return Results{Item(list)};
       }},
  };
}

}  // namespace fusee::onnx
