// Branches, loops, and the sequences and optionals that they pass around. All are resolved while importing.
#include <algorithm>

#include "import/onnx/table.h"

namespace fusee::onnx {
namespace {

using namespace ops;

bool is_true(const Call& c, const Item& condition) {
  require<Unsupported>(static_cast<bool>(condition.value), "its condition is no tensor");
  return c.translation().folder().dims(scalar(condition.value))[0] != 0;
}

Value tensor_of(const Item& item) {
  require<Unsupported>(static_cast<bool>(item.value), "an output of its body is no tensor");
  return item.value;
}

/// What a loop gives for an output of its body, when it ran no time.
Value nothing_of(const Call& c, const ValueInfo& declared) {
  Shape shape{0};
  for (const ValueInfo::Axis& axis : declared.shape.value_or(std::vector<ValueInfo::Axis>()))
    shape.emplace_back(std::max<int64_t>(axis.size, 0));
  return broadcast_to(c.number(dtype_of(declared.type), 0), shape);
}

Results loop(Call& c) {
  const GraphProto& body = c.graph("body");
  require<Unsupported>(c.count() >= 2 && body.outputs.size() + 1 >= c.count(), "its body has too few outputs");
  require<Unsupported>(c.has(0) || c.has(1), "it never ends");
  const int64_t trips = c.has(0) ? c.integers(0).at(0) : std::numeric_limits<int64_t>::max();
  // The condition, and then the carried values.
  std::vector<Item> state(c.items().begin() + 1, c.items().end());
  if (!c.has(1)) state[0] = c.number(DType::kBool, 1);
  std::vector<std::vector<Value>> gathered(body.outputs.size() - state.size());
  for (int64_t trip = 0; trip < trips && (!c.has(1) || is_true(c, state[0])); ++trip) {
    std::vector<Item> arguments = state;
    arguments.insert(arguments.begin(), c.size(trip));
    const std::vector<Item> results = c.run(body, std::move(arguments));
    std::copy_n(results.begin(), state.size(), state.begin());
    for (size_t i = 0; i < gathered.size(); ++i) gathered[i].push_back(tensor_of(results[state.size() + i]));
  }
  Results results(state.begin() + 1, state.end());
  for (size_t i = 0; i < gathered.size(); ++i)
    results.emplace_back(gathered[i].empty() ? nothing_of(c, body.outputs[state.size() + i]) : stack(gathered[i], 0));
  return results;
}

/// `inputs` are the states, and then what is scanned.
std::vector<Value> scan_once(const Call& c, const std::vector<Value>& inputs) {
  const GraphProto& body = c.graph("body");
  const int64_t scanned = c.integer("num_scan_inputs");
  require<Unsupported>(scanned >= 1 && scanned <= std::ssize(inputs), "it has {} inputs, of which {} cannot be scanned",
                       inputs.size(), scanned);
  const size_t states = inputs.size() - scanned;
  require<Unsupported>(body.outputs.size() >= states, "its body has too few outputs");
  std::vector<Value> sources;
  for (int64_t i = 0; i < scanned; ++i) {
    const Value x = inputs[states + i];
    const Value moved = move_axes(x, axis_of(c.list("scan_input_axes", scanned, 0)[i], x.rank()), 0);
    const bool backward = c.list(c.opset() < 9 ? "directions" : "scan_input_directions", scanned, 0)[i] != 0;
    sources.push_back(backward ? flip(moved, {0}) : moved);
    require(fix(moved.size(0)) == fix(sources[0].size(0)), "its inputs differ in length");
  }

  std::vector<Value> results(inputs.begin(), inputs.end() - scanned);
  std::vector<std::vector<Value>> gathered(body.outputs.size() - states);
  Counter counter(c.builder());
  for (int64_t trip = 0; trip < fix(sources[0].size(0)); ++trip) {
    std::vector<Item> arguments(results.begin(), results.end());
    const Value time = counter.next();
    for (const Value& source : sources) arguments.emplace_back(take(source, 0, time));
    const std::vector<Item> outputs = c.run(body, std::move(arguments));
    for (size_t i = 0; i < states; ++i) results[i] = tensor_of(outputs[i]);
    for (size_t i = 0; i < gathered.size(); ++i) gathered[i].push_back(tensor_of(outputs[states + i]));
  }
  for (size_t i = 0; i < gathered.size(); ++i) {
    if (c.list("scan_output_directions", gathered.size(), 0)[i] != 0) std::ranges::reverse(gathered[i]);
    const Value all = gathered[i].empty() ? nothing_of(c, body.outputs[states + i]) : stack(gathered[i], 0);
    results.push_back(move_axes(all, 0, axis_of(c.list("scan_output_axes", gathered.size(), 0)[i], all.rank())));
  }
  return results;
}

/// Opset 8 has a batch axis before everything.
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

/// Input `i` as a place in the sequence, which may be one of `beyond` past its end.
int64_t place_in(const Call& c, size_t i, int64_t otherwise, int64_t beyond) {
  const int64_t size = std::ssize(c.sequence(0));
  const int64_t given = c.has(i) ? c.integers(i).at(0) : otherwise;
  require(given >= -size && given < size + beyond, "a sequence of {} has no position {}", size, given);
  return given < 0 ? given + size : given;
}

}  // namespace

Entries control_entries() {
  const auto same = [](Call& c) { return Results{c.count() > 0 ? c.items()[0] : Item()}; };
  return {
      {"If", kPlain, [](Call& c) { return c.run(c.graph(is_true(c, c[0]) ? "then_branch" : "else_branch"), {}); }},
      {"Loop", kPlain, loop},
      {"Scan", kPlain, scan_all},
      {"Optional", kPlain, same},
      {"OptionalGetElement", kPlain, same},
      {"OptionalHasElement", kPlain, [](Call& c) { return c.number(DType::kBool, int64_t{c.has(0)}); }},
      {"SequenceEmpty", kPlain, [](Call&) { return Results{Item(std::vector<Value>())}; }},
      {"SequenceConstruct", kPlain, [](Call& c) { return Results{Item(c.all())}; }},
      {"SequenceLength", kPlain, [](Call& c) { return c.size(std::ssize(c.sequence(0))); }},
      {"SequenceAt", kPlain, [](Call& c) { return c.sequence(0)[place_in(c, 1, 0, 0)]; }},
      {"SequenceInsert", kPlain,
       [](Call& c) {
         std::vector<Value> list = c.sequence(0);
         list.insert(list.begin() + place_in(c, 2, std::ssize(list), 1), c[1]);
         return Results{Item(list)};
       }},
      {"SequenceErase", kPlain,
       [](Call& c) {
         std::vector<Value> list = c.sequence(0);
         list.erase(list.begin() + place_in(c, 1, -1, 0));
         return Results{Item(list)};
       }},
  };
}

}  // namespace fusee::onnx
