#include "api/runtime/session.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <utility>

#include "shape/solve.h"

namespace fusee::api {
namespace {

std::vector<std::string> input_names(const Interface& interface) {
  std::vector<std::string> names;
  for (const Port& port : interface.inputs) names.push_back(port.name);
  return names;
}

int index_of(const std::string& name, const std::vector<std::string>& names, std::string_view kind) {
  constexpr size_t kShown = 12;
  const auto found = std::ranges::find(names, name);
  require(found != names.end(), "cannot carry '{0}': the model has no such {1}; its {1}s are {2}{3}", name, kind,
          fmt::join(std::span(names).first(std::min(names.size(), kShown)), ", "),
          names.size() > kShown ? fmt::format(" and {} more", names.size() - kShown) : "");
  return static_cast<int>(found - names.begin());
}

Type type_of(DType dtype, std::span<const int64_t> shape) { return {dtype, {shape.begin(), shape.end()}}; }

/// Whether some sizes of its symbols could give the port this dtype and shape.
bool could_hold(const Port& port, DType dtype, std::span<const int64_t> shape) {
  const auto fits = [](const Dim& size, int64_t given) { return !size.is_constant() || size == given; };
  return dtype == port.type.dtype && std::ranges::equal(port.type.shape, shape, fits);
}

/// The size with which a state starts along an axis of an open symbol, from that axis of its input and its output.
int64_t first_size(int symbol, const Dim& input, const Dim& output, const Outline& outline) {
  if (output == input) return outline.sizes[symbol];
  std::set<int> symbols;
  add_symbols(output, symbols);
  const bool is_from_data = !symbols.empty() && *symbols.rbegin() >= outline.given_symbols;
  if (symbols.contains(symbol) || is_from_data || input.is_constant()) return 0;
  // The output has a size of its own. But a window that grows has one too once it is full, which a guard then says.
  const auto is_bound = [&](const Requirement& guard) { return has_symbol(guard.slack, symbol); };
  const auto is_equality = [&](const Requirement& guard) {
    return is_bound(guard) && std::ranges::count(outline.guards, -guard.slack, &Requirement::slack) > 0;
  };
  const bool fills_up =
      std::ranges::any_of(outline.guards, is_bound) && std::ranges::none_of(outline.guards, is_equality);
  return fills_up ? 0 : output.evaluate(outline.sizes);
}

/// Leaves room for more calls. Each call reads a whole cache, so a little room already hides the cost of moving it.
int64_t capacity_for(int64_t length) {
  constexpr int64_t kLeastRoom = 128;
  return length + std::max(kLeastRoom, length / 8);
}

/// Whether a run that failed may have written any of these outputs.
bool may_have_written(const Plan& plan, const RunProgress& progress, const std::vector<bool>& outputs) {
  if (!progress.last_step) return false;
  int end = static_cast<int>(progress.last_step - plan.steps.data()) + 1;
  for (const Loop& loop : plan.loops) end = loop.begin < end ? std::max(end, loop.end) : end;
  return std::ranges::any_of(std::span(plan.steps).first(end), [&](const Step& step) {
    return std::ranges::any_of(step.buffers, [&](const Location& location) {
      return location.space == Location::Space::kOutput && outputs[location.index];
    });
  });
}

}  // namespace

std::vector<Carry> usual_carries(const Interface& interface) {
  std::vector<Carry> carries;
  for (const Port& port : interface.inputs) {
    for (const std::string_view prefix : {"past_key_values", "past"}) {
      const std::string output = port.name.starts_with(prefix) ? "present" + port.name.substr(prefix.size()) : "";
      if (output.empty() || std::ranges::count(interface.outputs, output) == 0) continue;
      carries.push_back({port.name, output});
      break;
    }
  }
  return carries;
}

/// Marks a session as in use. Waiting for it instead could deadlock with a host's own lock, or after a fork.
class Session::Use {
 public:
  explicit Use(const Session& session) : flag_(session.is_in_use_) {
    require(!flag_.exchange(true, std::memory_order_acquire),
            "the session is in use by another call; give each thread a session of its own");
  }
  ~Use() { flag_.store(false, std::memory_order_release); }
  Use(const Use&) = delete;
  Use& operator=(const Use&) = delete;

 private:
  std::atomic<bool>& flag_;
};

Session::Session(std::shared_ptr<const Model> model, const std::optional<std::vector<Carry>>& carries)
    : model_(std::move(model)) {
  const Interface& interface = model_->interface();
  for (int i = 0; i < std::ssize(interface.inputs); ++i) inputs_.push_back(i);
  for (int i = 0; i < std::ssize(interface.outputs); ++i) outputs_.push_back(i);
  for (const UpdatedBuffer& buffer : interface.buffers) carry(buffer.input, buffer.output, buffer.initial);
  const std::vector<std::string> names = input_names(interface);
  for (const Carry& pair : carries ? *carries : usual_carries(interface)) {
    const int input = index_of(pair.input, names, "input");
    const int output = index_of(pair.output, interface.outputs, "output");
    const auto is_this = [&](const UpdatedBuffer& buffer) { return buffer.input == input && buffer.output == output; };
    if (std::ranges::none_of(interface.buffers, is_this)) carry(input, output, {});
  }
  std::ranges::sort(variables_, {}, &Variable::input);
  spares_.resize(variables_.size());
}

Session::Session(const Session& other) : model_(other.model_), inputs_(other.inputs_), outputs_(other.outputs_) {
  const Use use(other);
  variables_ = other.variables_;
  spares_.resize(variables_.size());
  is_half_written_ = other.is_half_written_;
}

void Session::carry(int input, int output, std::string_view initial) {
  const Interface& interface = model_->interface();
  require(std::erase(inputs_, input) > 0, "the input {} is carried twice", interface.inputs[input].name);
  require(std::erase(outputs_, output) > 0, "the output {} is carried twice", interface.outputs[output]);
  variables_.push_back({input, output, initial});
}

std::vector<int> Session::state_inputs() const {
  std::vector<int> indices;
  for (const Variable& each : variables_) indices.push_back(each.input);
  return indices;
}

void Session::reset() {
  const Use use(*this);
  for (Variable& each : variables_) each.array.reset();
  for (std::optional<StateArray>& spare : spares_) spare.reset();
  is_half_written_ = false;
}

void Session::refuse_until_reset() {
  const Use use(*this);
  is_half_written_ = !variables_.empty();
}

void Session::require_whole() const {
  require(!is_half_written_, "a call failed after it had written a part of the session's state; reset the session");
}

const Session::Variable& Session::variable(size_t index) const {
  require(index < variables_.size(), "the session has {} tensors of state, and none at {}", variables_.size(), index);
  require_whole();
  return variables_[index];
}

void Session::read_state(size_t index, const Allocate& allocate) const {
  const Use use(*this);
  const std::optional<StateArray>& held = variable(index).array;
  const std::optional<StateArray> first = held ? std::nullopt : std::move(first_values(std::nullopt)[index]);
  const StateArray& array = held ? *held : first.value();
  array.copy_to(allocate(index, array.dtype(), array.shape()));
}

void Session::write_state(size_t index, const TensorView& values) {
  const Use use(*this);
  const Port& port = model_->interface().inputs[variable(index).input];
  check_input(port, values);
  require(could_hold(port, values.dtype, values.shape), "the state {} is {}, not {}", port.name,
          to_string(port.type, names_of(model_->interface().symbols)), to_string(type_of(values.dtype, values.shape)));
  variables_[index].array = StateArray(values);
}

std::vector<std::optional<StateArray>> Session::first_values(std::optional<std::span<const TensorView>> given) const {
  const Interface& interface = model_->interface();
  std::vector<GivenShape> shapes;
  std::vector<const void*> addresses(interface.inputs.size());
  const auto note = [&](int input, std::span<const int64_t> shape, const void* data) {
    shapes.push_back({interface.inputs[input].name, interface.inputs[input].type.shape, {shape.begin(), shape.end()}});
    addresses[input] = data;
  };
  for (size_t i = 0; given && i < given->size(); ++i) note(inputs_[i], (*given)[i].shape, (*given)[i].data);
  std::vector<std::optional<StateArray>> values(variables_.size());
  const auto start = [&](size_t i, std::span<const int64_t> sizes) {
    const Type& type = interface.inputs[variables_[i].input].type;
    const std::vector<int64_t> shape = evaluate(type.shape, sizes);
    const std::string_view initial = variables_[i].initial;
    std::ranges::copy(initial, static_cast<char*>(values[i].emplace(type.dtype, shape).data()));
  };
  for (size_t i = 0; i < values.size(); ++i) {
    const Variable& each = variables_[i];
    // A shape may depend on the values of such a state, as on a count of the calls.
    if (!each.array && std::ranges::all_of(interface.inputs[each.input].type.shape, &Dim::is_constant))
      start(i, hints_of(interface.symbols));
    const std::optional<StateArray>& array = each.array ? each.array : values[i];
    if (array) note(each.input, array->shape(), array->is_dense() ? array->data() : nullptr);
  }
  std::vector<int64_t> sizes = solve_sizes(interface.symbols, shapes).values;

  std::set<int> open;
  bool needs_outline = false;
  for (int symbol = 0; symbol < std::ssize(sizes); ++symbol) {
    const auto is_in = [&](const Shape& shape) {
      return std::ranges::any_of(shape, [&](const Dim& size) { return has_symbol(size, symbol); });
    };
    if (std::ranges::any_of(shapes, is_in, &GivenShape::declared)) continue;
    open.insert(symbol);
    for (const Variable& each : variables_)
      needs_outline = needs_outline || is_in(interface.inputs[each.input].type.shape);
  }
  if (needs_outline) {
    const Outline outline = model_->outline(sizes, open, addresses);
    sizes = outline.sizes;
    for (const Variable& each : variables_) {
      const Shape& declared = interface.inputs[each.input].type.shape;
      const Shape& output = outline.outputs[each.output];
      for (size_t axis = 0; axis < declared.size() && output.size() == declared.size(); ++axis) {
        const Atom* atom = declared[axis].as_atom();
        if (atom && atom->kind == Atom::Kind::kSymbol && outline.open.contains(atom->id))
          sizes[atom->id] = first_size(atom->id, outline.inputs[each.input][axis], output[axis], outline);
      }
    }
  }

  for (size_t i = 0; i < values.size(); ++i) {
    if (!variables_[i].array && !values[i]) start(i, sizes);
  }
  return values;
}

void Session::run(std::span<const TensorView> inputs, const Allocate& allocate) {
  const Use use(*this);
  require_whole();
  require(inputs.size() == inputs_.size(), "the session takes {} inputs, not {}", inputs_.size(), inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) check_input(model_->interface().inputs[inputs_[i]], inputs[i]);
  if (std::ranges::all_of(variables_, [](const Variable& each) { return each.array.has_value(); }))
    return run_with_state(inputs, allocate);

  std::vector<std::optional<StateArray>> first = first_values(inputs);
  std::vector<Variable*> started;
  for (size_t i = 0; i < first.size(); ++i) {
    if (first[i]) started.emplace_back(&variables_[i])->array = std::move(first[i]);
  }
  try {
    run_with_state(inputs, allocate);
  } catch (...) {
    // The next call may have other sizes.
    for (Variable* each : started) each->array.reset();
    is_half_written_ = is_half_written_ && started.size() < variables_.size();
    throw;
  }
}

void Session::check_output(const Variable& carried, DType dtype, std::span<const int64_t> shape) const {
  const Interface& interface = model_->interface();
  const Port& input = interface.inputs[carried.input];
  if (could_hold(input, dtype, shape)) return;
  fail("the output {} is {}, and cannot be carried to the input {}, which is {}", interface.outputs[carried.output],
       to_string(type_of(dtype, shape)), input.name, to_string(input.type, names_of(interface.symbols)));
}

/// Several appends may share one capacity symbol. It exceeds their length only if this session carries them all, since
/// an output that goes to the caller must be dense.
void Session::choose_capacities(BoundCall& call) const {
  std::map<int, int64_t> chosen;
  for (const Append& append : call.runnable->appends) {
    const int64_t length = call.sizes[append.capacity];
    const auto each = std::ranges::find(variables_, append.input, &Variable::input);
    if (each == variables_.end() || each->output != append.output) {
      chosen[append.capacity] = length;
    } else {
      const int64_t held = each->array.value().capacity(append.axis);
      chosen.try_emplace(append.capacity, held >= length ? held : capacity_for(length));
    }
  }
  for (const auto& [symbol, capacity] : chosen) call.sizes[symbol] = capacity;
}

void Session::run_with_state(std::span<const TensorView> given, const Allocate& allocate) {
  std::vector<TensorView> views(model_->interface().inputs.size());
  for (size_t i = 0; i < given.size(); ++i) views[inputs_[i]] = given[i];
  for (const Variable& each : variables_) {
    const StateArray& array = each.array.value();
    views[each.input] = {array.dtype(), array.shape(), array.is_dense() ? array.data() : nullptr};
  }
  BoundCall call = model_->bind(views);
  const Runnable& runnable = *call.runnable;
  const Program& program = runnable.executable->program();
  for (const Variable& each : variables_) {
    if (!call.is_sized_by_data(each.output))
      check_output(each, program.outputs()[each.output].type.dtype, call.output_shape(each.output));
  }
  choose_capacities(call);

  std::vector<const Append*> appends(call.outputs.size());
  std::vector<bool>& in_place = call.in_place;
  for (size_t i = 0; i < variables_.size(); ++i) {
    const Variable& each = variables_[i];
    StateArray& array = variables_[i].array.value();
    const auto append = std::ranges::find(runnable.appends, each.output, &Append::output);
    const auto alias = std::ranges::find(program.aliases, each.output, &OutputAlias::output);
    in_place[each.output] = alias != program.aliases.end() && runnable.feeds[alias->input].input == each.input;
    if (append == runnable.appends.end() || !in_place[each.output]) {
      array.make_dense();
    } else {
      array.set_capacity(append->axis, call.sizes[append->capacity]);
      appends[each.output] = &*append;
    }
    call.inputs[each.input] = array.data();
    if (in_place[each.output]) call.outputs[each.output] = array.data();
  }

  try {
    model_->run(call, [&](size_t output, DType dtype, std::span<const int64_t> shape) {
      if (const auto carried = std::ranges::find(variables_, output, &Variable::output); carried != variables_.end()) {
        check_output(*carried, dtype, shape);
        std::optional<StateArray>& spare = spares_[carried - variables_.begin()];
        if (!spare || !std::ranges::equal(spare->shape(), shape))
          spare.emplace(dtype, std::vector(shape.begin(), shape.end()));
        return spare->data();
      }
      return allocate(std::ranges::find(outputs_, output) - outputs_.begin(), dtype, shape);
    });
  } catch (...) {
    is_half_written_ = may_have_written(program.run, call.progress, in_place);
    throw;
  }
  for (size_t i = 0; i < variables_.size(); ++i) {
    Variable& each = variables_[i];
    if (const Append* append = appends[each.output])
      each.array.value().set_length(append->axis, append->output_length.evaluate(call.sizes));
    if (!in_place[each.output]) std::swap(each.array, spares_[i]);
  }
}

}  // namespace fusee::api
