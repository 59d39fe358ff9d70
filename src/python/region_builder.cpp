#include "python/region_builder.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "import/aten/importer.h"
#include "passes/passes.h"
#include "python/gil.h"
#include "support/error.h"
#include "support/float_mode.h"

namespace fusee::python {
namespace {

std::vector<Dim> to_dims(nb::handle sizes) {
  std::vector<Dim> dims;
  for (const nb::handle size : sizes) dims.push_back(to_dim(size));
  return dims;
}

Type to_type(nb::handle type) { return {nb::cast<DType>(type[0]), to_dims(type[1])}; }

Value truth_of(Value condition) {
  require<Unsupported>(condition.type().numel() == 1, "a condition does not have one element");
  return reshape(cast(condition, DType::kBool), {});
}

}  // namespace

Dim to_dim(nb::handle size) {
  if (nb::isinstance<Dim>(size)) return nb::cast<Dim>(size);
  int64_t constant = 0;
  if (!nb::try_cast(size, constant)) fail<Unsupported>("{} is not a 64-bit integer", nb::repr(size).c_str());
  return constant;
}

ops::Values RegionBuilder::read(const TensorHandles& tensors) {
  ops::Values values;
  for (const TensorHandle tensor : tensors) values.push_back(read(tensor));
  return values;
}

TensorHandles RegionBuilder::add(const ops::Values& values) {
  TensorHandles tensors;
  for (const Value value : values) tensors.push_back({tensors_.add(value)});
  return tensors;
}

aten::Argument::List RegionBuilder::to_arguments(nb::handle objects) {
  aten::Argument::List list;
  for (const nb::handle object : objects) list.push_back(to_argument(object));
  return list;
}

aten::Argument RegionBuilder::to_argument(nb::handle object) {
  if (object.is_none()) return {};
  if (nb::isinstance<TensorHandle>(object)) return {read(nb::cast<TensorHandle>(object))};
  if (nb::isinstance<nb::bool_>(object)) return {nb::cast<bool>(object)};
  if (nb::isinstance<nb::float_>(object)) return {nb::cast<double>(object)};
  if (nb::isinstance<nb::list>(object)) return {to_arguments(object)};
  if (nb::isinstance<nb::str>(object)) return {std::string(nb::borrow<nb::str>(object).c_str())};
  if (nb::isinstance<DType>(object)) return {nb::cast<DType>(object)};
  return {to_dim(object)};
}

Dim RegionBuilder::read_size(TensorHandle tensor, int64_t hint) {
  require<Unsupported>(allows_phases_ && is_integer(read(tensor).dtype()), "it cannot be read as a size");
  builder_.set_origin({"item"});
  return ops::read_sizes(std::array{reshape(read(tensor), {})}, std::array{hint})[0];
}

void RegionBuilder::assert_size(nb::handle slack, const std::string& failure) {
  builder_.set_origin({"aten._assert_scalar"});
  ops::assert_size(builder_, to_dim(slack), failure);
}

void RegionBuilder::note_sizes_from_data() {
  signature_.sizes.resize(builder_.symbols().size(), {.part = Signature::Part::kFromData});
}

Dim RegionBuilder::integer(const std::string& name, int64_t hint, bool may_be_negative) {
  note_sizes_from_data();
  const size_t argument = integers_++;
  const auto symbol = [&](std::string symbol_name, int64_t symbol_hint, Signature::Part part) {
    signature_.sizes.push_back({argument, part});
    return builder_.symbol(std::move(symbol_name), std::max<int64_t>(symbol_hint, 0));
  };
  if (!may_be_negative) return symbol(name, hint, Signature::Part::kWhole);
  const Dim positive = symbol(name + "_plus", hint, Signature::Part::kPositive);
  return positive - symbol(name + "_minus", -std::max(hint, -INT64_MAX), Signature::Part::kNegative);
}

TensorHandle RegionBuilder::input(const std::string& name, nb::handle type, nb::handle strides, bool frozen) {
  StridedType layout{to_type(type), to_dims(strides)};
  const Value value = aten::import_input(builder_, name, layout.type, layout.strides, frozen);
  signature_.inputs.push_back({.name = name, .layout = std::move(layout), .frozen = frozen});
  return {tensors_.add(value)};
}

nb::list RegionBuilder::apply(std::string op, nb::handle arguments, const nb::dict& keywords, nb::handle result_types,
                              std::string module, std::optional<TensorHandle> seed, bool channels_last, bool is_view) {
  aten::Invocation invocation{.op = std::move(op),
                              .arguments = to_arguments(arguments),
                              .module = std::move(module),
                              .seed = seed ? read(*seed) : Value(),
                              .selector = allows_phases_ ? &selector_ : nullptr,
                              .channels_last = channels_last};
  for (const auto [name, argument] : keywords) {
    invocation.keywords.emplace_back(nb::str(name).c_str(), to_argument(argument));
  }
  for (const nb::handle type : result_types) {
    invocation.result_types.push_back(type.is_none() ? std::nullopt : std::optional(to_type(type)));
  }

  const std::vector<Value> values = aten::import_op(builder_, invocation);
  const auto view_op = is_view ? std::make_shared<const aten::Invocation>(std::move(invocation)) : nullptr;
  TensorHandle base;
  require<Unsupported>(!is_view || nb::try_cast(arguments[0], base), "its first argument is no tensor");
  nb::list results;
  for (size_t i = 0; i < values.size(); ++i) {
    if (!values[i]) {
      results.append(nb::none());
    } else {
      results.append(
          TensorHandle{is_view ? tensors_.add_view(base.id, values[i], view_op, {}, i) : tensors_.add(values[i])});
    }
  }
  return results;
}

TensorHandles RegionBuilder::branch(TensorHandle condition, const Step& if_true, const Step& if_false) {
  builder_.set_origin({"cond"});
  return add(ops::branch(
      truth_of(read(condition)), [&] { return read(if_true({})); }, [&] { return read(if_false({})); },
      allows_phases_));
}

TensorHandles RegionBuilder::loop(const Step& condition, const Step& body, const TensorHandles& states) {
  const Value first = truth_of(read(condition(states).at(0)));
  builder_.set_origin({"while_loop"});
  const auto trip = [&](Value /*index*/, const ops::Values& current) {
    const TensorHandles next = body(add(current));
    return ops::Trip{read(next), {}, truth_of(read(condition(next).at(0)))};
  };
  return add(ops::loop(builder_, std::nullopt, first, read(states), trip).states);
}

void RegionBuilder::output(std::string name, TensorHandle tensor, nb::handle strides) {
  const Value value = read(tensor);
  StridedType layout{value.type(), to_dims(strides)};
  aten::export_output(std::move(name), value, layout.strides);
  signature_.outputs.push_back(std::move(layout));
}

void RegionBuilder::free_output(std::string name, TensorHandle tensor) {
  const Value value = read(tensor);
  free_outputs_.push_back(signature_.outputs.size());
  builder_.output(std::move(name), value);
  signature_.outputs.push_back({value.type()});
}

void RegionBuilder::overwrite(size_t output, const std::string& input) {
  const auto found = std::ranges::find(signature_.inputs, input, &Signature::Input::name);
  if (found == signature_.inputs.end() || found->frozen || found->layout != signature_.outputs.at(output)) return;
  aliases_.push_back({static_cast<int>(output), static_cast<int>(found->port)});
}

Graph RegionBuilder::with_free_outputs_laid_out(Graph graph) {
  output_orders_.resize(graph.outputs.size());
  if (free_outputs_.empty()) return graph;
  const std::vector<std::vector<int>> natural = natural_output_orders(graph);
  for (const size_t i : free_outputs_) {
    output_orders_[i] = natural[i];
    StridedType& layout = signature_.outputs[i];
    Shape stored;
    for (const int axis : natural[i]) stored.push_back(layout.type.shape[axis]);
    const std::vector<Dim> strides = dense_strides(stored);
    for (const int place : inverse(natural[i])) layout.strides.push_back(strides[place]);
  }
  return permute_outputs(graph, output_orders_);
}

std::vector<std::string> RegionBuilder::finish() {
  const FloatModeScope default_mode;
  note_sizes_from_data();
  const Graph& graph = module_.functions.emplace_back(with_free_outputs_laid_out(builder_.finish()));
  const std::vector<int> uses = count_uses(graph);
  std::unordered_map<std::string_view, size_t> read_ports;
  for (size_t port = 0; port < graph.parameters.size(); ++port) {
    const NodeId parameter = graph.parameters[port];
    if (uses[parameter] > 0) read_ports.emplace(graph[parameter].as<op::Parameter>()->name, port);
  }

  std::erase_if(signature_.inputs, [&](const Signature::Input& input) { return !read_ports.contains(input.name); });
  std::vector<std::string> names;
  for (Signature::Input& input : signature_.inputs) {
    input.port = read_ports.at(input.name);
    names.push_back(input.name);
  }
  return names;
}

std::unique_ptr<CompiledRegion> RegionBuilder::compile(const std::vector<size_t>& positions, size_t arguments,
                                                       const Options& options, std::string dump, const Budget& budget,
                                                       nb::object copy_input, std::optional<int> gpu) {
  trace::Span span("read options");
  invariant(!module_.functions.empty() && positions.size() == integers_ + signature_.inputs.size() &&
            std::ranges::all_of(positions, [&](size_t position) { return position < arguments; }));
  Signature signature = signature_;
  signature.arguments = arguments;
  for (Signature::Size& size : signature.sizes) {
    if (size.part != Signature::Part::kFromData) size.argument = positions[size.argument];
  }
  for (size_t i = 0; i < signature.inputs.size(); ++i) signature.inputs[i].argument = positions[integers_ + i];

  TorchApi torch;
  CompileSettings settings = settings_from(options, torch.thread_count(), false);
  if (gpu) {
    signature.gpu = gpu;
    settings.gpu = *gpu;
    settings.target = Target::of(Isa::kSm80);
    settings.freeze = false;  // Watching weights for changes would have to read them.
  }
  settings.dump = std::move(dump);
  settings.shared_budget = budget.shared;
  settings.aliases = aliases_;
  settings.serves_calls = true;
  std::unique_ptr<CompiledFunction> function = [&] {
    const WithoutGil release;
    span.close();
    // PyTorch can still run a graph that is beyond one of our limits, or that meets a fault of ours.
    try {
      auto made = std::make_unique<CompiledFunction>(module_, settings);
      span.next("take the GIL");
      return made;
    } catch (const DumpError&) {
      throw;
    } catch (const std::exception& problem) {
      throw Unsupported(problem.what());
    }
  }();
  span.close();
  return std::make_unique<CompiledRegion>(std::move(torch), std::move(function), std::move(signature), options.threads,
                                          std::move(copy_input));
}

}  // namespace fusee::python
