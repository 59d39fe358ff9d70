#include "api/runtime/model.h"

#include <algorithm>
#include <random>

#include "api/runtime/rows.h"
#include "plan/target.h"
#include "shape/solve.h"

namespace fusee::api {
namespace {

class ArtefactModel final : public Model {
 public:
  ArtefactModel(Interface interface, Threads threads, std::optional<int64_t> seed,
                std::shared_ptr<const Runnable> runnable)
      : Model(std::move(interface), threads, seed), runnable_(std::move(runnable)) {}

  Outline outline(std::vector<int64_t> sizes, const std::set<int>& open,
                  std::span<const void* const> /*inputs*/) const override {
    return outline_of(*runnable_, interface(), std::move(sizes), open);
  }

 protected:
  std::shared_ptr<const Runnable> select(std::span<const int64_t> /*sizes*/,
                                         std::span<const void* const> /*inputs*/) const override {
    return runnable_;
  }

 private:
  std::shared_ptr<const Runnable> runnable_;
};

const Program& choose_program(const Artefact& artefact, std::optional<Isa> wanted) {
  std::string held;
  const Program* runnable = nullptr;
  for (const Isa isa : kIsas) {
    const auto found = std::ranges::find(artefact.programs, isa, &Program::isa);
    if (found == artefact.programs.end()) continue;
    if (wanted ? isa == *wanted : host_suits(isa)) return *found;
    if (host_runs(isa)) runnable = &*found;
    held += fmt::format("{}{}", held.empty() ? "" : ", ", to_string(isa));
  }
  if (wanted) fail("it has no code for {}, only for {}", to_string(*wanted), held);
  if (runnable) return *runnable;
  fail("it has code for {}, which this CPU lacks; compile it with --isa {}", held, to_string(best_host_isa()));
}

}  // namespace

std::vector<const void*> Runnable::bind(std::span<const void* const> inputs) const {
  std::vector<const void*> all;
  all.reserve(feeds.size());
  for (const Feed& feed : feeds)
    all.push_back(feed.input >= 0 && !inputs.empty() ? inputs[feed.input] : feed.weight.view.data());
  return all;
}

Model::Model(Interface interface, Threads threads, std::optional<int64_t> seed)
    : interface_(std::move(interface)), threads_(threads), seed_(seed ? *seed : std::random_device()()) {}

/// Nearly every size is a constant or a symbol, which needs no solving. Empty if that does not make the inputs fit.
std::optional<std::vector<int64_t>> Model::plain_sizes_of(std::span<const TensorView> inputs) const {
  const std::vector<Port>& ports = interface_.inputs;
  std::vector<int64_t> sizes = hints_of(interface_.symbols);
  for (size_t i = 0; i < ports.size(); ++i) {
    const Type& type = ports[i].type;
    for (size_t axis = 0; axis < std::min(type.shape.size(), inputs[i].shape.size()); ++axis) {
      const Atom* atom = type.shape[axis].as_atom();
      if (atom && atom->kind == Atom::Kind::kSymbol) sizes[atom->id] = inputs[i].shape[axis];
    }
  }
  const auto fits = [&](const Port& port, const TensorView& input) {
    return std::ranges::equal(port.type.shape, input.shape,
                              [&](const Dim& dim, int64_t size) { return dim.evaluate(sizes) == size; });
  };
  return std::equal(ports.begin(), ports.end(), inputs.begin(), fits) ? std::optional(std::move(sizes)) : std::nullopt;
}

std::vector<int64_t> Model::sizes_of(std::span<const TensorView> inputs) const {
  if (std::optional<std::vector<int64_t>> sizes = plain_sizes_of(inputs)) return std::move(*sizes);
  const std::vector<Port>& ports = interface_.inputs;
  std::vector<GivenShape> given;
  for (size_t i = 0; i < ports.size(); ++i)
    given.push_back({ports[i].name, ports[i].type.shape, {inputs[i].shape.begin(), inputs[i].shape.end()}});
  return solve_sizes(interface_.symbols, given).values;
}

bool BoundCall::is_sized_by_data(size_t output) const {
  const Program& program = runnable->executable->program();
  return !program.run.phases.empty() && is_from_data(program.outputs()[output].type.shape, program.symbols);
}

std::vector<int64_t> BoundCall::output_shape(size_t output) const {
  std::vector<int64_t> shape = evaluate(runnable->executable->program().outputs()[output].type.shape, sizes);
  const auto append = std::ranges::find(runnable->appends, output, &Append::output);
  if (append != runnable->appends.end()) shape[append->axis] = append->output_length.evaluate(sizes);
  return shape;
}

void Model::run(std::span<const TensorView> inputs, const Allocate& allocate,
                const std::map<size_t, TensorView>& optional) const {
  const std::vector<Port>& ports = interface_.inputs;
  require(inputs.size() == ports.size(), "the model takes {} inputs, not {}", ports.size(), inputs.size());
  for (size_t i = 0; i < ports.size(); ++i) check_input(ports[i], inputs[i]);
  std::optional<std::vector<int64_t>> sizes = plain_sizes_of(inputs);
  if (!sizes || !optional.empty() || !interface_.unranked.empty()) {
    InputShapes shapes;
    std::vector<TensorView> all(inputs.begin(), inputs.end());
    for (size_t i = 0; i < ports.size(); ++i) shapes[ports[i].name] = {all[i].shape.begin(), all[i].shape.end()};
    for (const auto& [index, input] : optional) {
      shapes[interface_.optional_inputs.at(index).name] = {input.shape.begin(), input.shape.end()};
      all.push_back(input);
    }
    if (const Model* adapted = adapted_to(shapes)) return adapted->run(all, allocate);
  }
  BoundCall call = bind(inputs, sizes ? std::move(*sizes) : sizes_of(inputs));
  run(call, allocate);
}

BoundCall Model::bind(std::span<const TensorView> inputs) const { return bind(inputs, sizes_of(inputs)); }

BoundCall Model::bind(std::span<const TensorView> inputs, std::vector<int64_t> sizes) const {
  BoundCall call{.sizes = std::move(sizes), .number = calls_.fetch_add(1, std::memory_order_relaxed)};
  for (const TensorView& input : inputs) call.inputs.push_back(input.data);
  call.runnable = select(call.sizes, call.inputs);
  const Program& program = call.runnable->executable->program();
  call.sizes = program_sizes(call.sizes, *call.runnable);
  set_random_symbols(call.sizes, program.symbols, call.number);
  check_sizes(program.requirements, program.symbols, call.sizes);
  call.outputs.resize(program.outputs().size());
  call.in_place.resize(program.outputs().size());
  return call;
}

void Model::set_random_symbols(std::span<int64_t> sizes, std::span<const Symbol> symbols, int64_t call_number) const {
  for (size_t i = 0; i < symbols.size(); ++i) {
    if (symbols[i].kind == Symbol::Kind::kSeed) sizes[i] = seed_;
    if (symbols[i].kind == Symbol::Kind::kCallNumber) sizes[i] = call_number;
  }
}

void Model::run(BoundCall& call, const Allocate& allocate) const {
  const Runnable& runnable = *call.runnable;
  const std::vector<Port>& ports = runnable.executable->program().outputs();
  std::vector<std::vector<int64_t>> shapes(ports.size());
  const auto allocate_as = [&](size_t i, std::span<const int64_t> sizes) {
    shapes[i] = evaluate(ports[i].type.shape, sizes);
    return *(call.outputs[i] = allocate(i, ports[i].type.dtype, shapes[i]));
  };
  for (size_t i = 0; i < ports.size() && !call.is_sized_by_data(i); ++i) {
    shapes[i] = call.output_shape(i);
    if (!call.outputs[i]) call.outputs[i] = allocate(i, ports[i].type.dtype, shapes[i]);
  }
  // An append whose input the caller keeps starts from a copy of that, in its output.
  for (const Append& append : runnable.appends) {
    if (call.in_place[append.output]) continue;
    void* const output = call.outputs[append.output].value();
    const Rows rows(ports[append.output].type.dtype, shapes[append.output], append.axis);
    const int64_t length = append.input_length.evaluate(call.sizes);
    rows.copy(length, call.inputs[append.input], length, output, rows.length());
    rows.clear(length, output);
    call.inputs[append.input] = output;
  }
  runnable.executable->run_allocating(call.sizes, runnable.bind(call.inputs), runnable.prepared.get(), call.outputs,
                                      allocate_as, threads_, &call.progress);
  std::vector<TensorView> outputs;
  for (size_t i = 0; i < ports.size(); ++i)
    outputs.push_back({ports[i].type.dtype, shapes[i], call.outputs[i].value()});
  check(call, outputs);
}

void check_input(const Port& port, const TensorView& input) {
  require(input.dtype == port.type.dtype, "the input {} must be {}, not {}", port.name, to_string(port.type.dtype),
          to_string(input.dtype));
  require(std::ranges::all_of(input.shape, [](int64_t size) { return size >= 0; }), "the input {} has a negative size",
          port.name);
  require(input.data != nullptr || std::ranges::count(input.shape, 0) > 0, "the input {} has no data", port.name);
}

std::vector<int64_t> program_sizes(std::span<const int64_t> sizes, const Runnable& runnable) {
  std::vector<int64_t> all = hints_of(runnable.executable->program().symbols);
  std::ranges::copy(sizes.first(std::min(sizes.size(), all.size())), all.begin());
  for (const Append& append : runnable.appends) all[append.capacity] = append.output_length.evaluate(all);
  return all;
}

Outline outline_of(const Runnable& runnable, const Interface& interface, std::vector<int64_t> sizes,
                   const std::set<int>& open) {
  for (const int symbol : open) sizes[symbol] = 1;
  const std::vector<Requirement>& guards = runnable.executable->program().requirements;
  Outline outline{.guards = guards, .sizes = program_sizes(sizes, runnable), .open = open};
  for (const Requirement& guard : guards) {
    if (guard.slack.evaluate(outline.sizes) >= 0 || std::ranges::count(guards, -guard.slack, &Requirement::slack) == 0)
      continue;
    for (const int symbol : outline.open) {
      const std::optional<int64_t> size = size_that_zeroes(guard.slack, symbol, outline.sizes);
      if (!size) continue;
      outline.sizes[symbol] = *size;
      outline.open.erase(symbol);
      break;
    }
  }
  // A size that has only a least value, as the rows of a windowed cache do, is the one that it was compiled for.
  for (const int symbol : outline.open) {
    const auto is_broken = [&](const Requirement& guard) {
      return has_symbol(guard.slack, symbol) && guard.slack.evaluate(outline.sizes) < 0;
    };
    if (std::ranges::any_of(guards, is_broken)) outline.sizes[symbol] = interface.symbols[symbol].hint;
  }
  outline.given_symbols = static_cast<int>(
      std::ranges::find(interface.symbols, Symbol::Kind::kFromData, &Symbol::kind) - interface.symbols.begin());
  for (const Port& port : interface.inputs) outline.inputs.push_back(port.type.shape);
  for (const Port& port : runnable.executable->program().outputs()) outline.outputs.push_back(port.type.shape);
  for (const Append& append : runnable.appends) outline.outputs[append.output][append.axis] = append.output_length;
  return outline;
}

FileAccess file_access(const Options& options) {
  return options.map_weights.value_or(false) ? FileAccess::kMap : FileAccess::kCopy;
}

Bytes read_model(const std::string& path, FileAccess access) {
  Bytes file = Bytes::of_file(path, access);
  require(!file.view.empty(), "{} is empty", path);
  require(!file.view.starts_with("version https://git-lfs"),
          "{} is a Git LFS pointer, not the model; run 'git lfs pull'", path);
  return file;
}

std::unique_ptr<Model> load_artefact(const Bytes& file, const std::string& path, const Options& options,
                                     Executor& executor) {
  return naming_file(path, [&] {
    require(!options.verify.value_or(false), "its weights are packed, so verify needs the file that it was made from");
    require(options.device == DeviceKind::kCpu,
            "it holds code for CPUs only; for a GPU, load the file that it was made from");
    require(options.shape.empty(), "it is compiled already, so the option shape cannot fix its sizes");
    Artefact artefact = read_artefact(file, options.check_weights.value_or(true));
    const Program& program = choose_program(artefact, options.isa);
    Interface interface{program.symbols, std::move(artefact.inputs), {}, std::move(artefact.buffers)};
    for (const Port& output : program.outputs()) interface.outputs.push_back(output.name);
    return std::make_unique<ArtefactModel>(
        std::move(interface), Threads{&executor, options.threads.value_or(available_cpus())}, options.seed,
        std::make_shared<const Runnable>(Runnable{std::make_shared<const Executable>(program),
                                                  std::move(artefact.feeds), nullptr, std::move(artefact.appends)}));
  });
}

}  // namespace fusee::api
