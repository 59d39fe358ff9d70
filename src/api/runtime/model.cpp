#include "api/runtime/model.h"

#include <algorithm>

#include "plan/target.h"
#include "shape/solve.h"

namespace fusee::api {
namespace {

class ArtefactModel final : public Model {
 public:
  ArtefactModel(Interface interface, Threads threads, std::shared_ptr<const Runnable> runnable)
      : Model(std::move(interface), threads), runnable_(std::move(runnable)) {}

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

std::vector<int64_t> Model::sizes_of(std::span<const TensorView> inputs) const {
  const std::vector<Port>& ports = interface_.inputs;
  require(inputs.size() == ports.size(), "the model takes {} inputs, not {}", ports.size(), inputs.size());
  // Nearly every size is a constant or a symbol, which needs no solving.
  std::vector<int64_t> sizes = hints_of(interface_.symbols);
  for (size_t i = 0; i < ports.size(); ++i) {
    const Type& type = ports[i].type;
    require(inputs[i].dtype == type.dtype, "the input {} must be {}, not {}", ports[i].name, to_string(type.dtype),
            to_string(inputs[i].dtype));
    for (size_t axis = 0; axis < std::min(type.shape.size(), inputs[i].shape.size()); ++axis) {
      require(inputs[i].shape[axis] >= 0, "the input {} has a negative size", ports[i].name);
      const Atom* atom = type.shape[axis].as_atom();
      if (atom && atom->kind == Atom::Kind::kSymbol) sizes[atom->id] = inputs[i].shape[axis];
    }
  }
  const auto fits = [&](const Port& port, const TensorView& input) {
    return std::ranges::equal(port.type.shape, input.shape,
                              [&](const Dim& dim, int64_t size) { return dim.evaluate(sizes) == size; });
  };
  if (std::equal(ports.begin(), ports.end(), inputs.begin(), fits)) return sizes;
  std::vector<GivenShape> given;
  for (size_t i = 0; i < ports.size(); ++i)
    given.push_back({ports[i].name, ports[i].type.shape, {inputs[i].shape.begin(), inputs[i].shape.end()}});
  return solve_sizes(interface_.symbols, given).values;
}

void Model::run(std::span<const TensorView> inputs, const Allocate& allocate) const {
  const std::vector<int64_t> sizes = sizes_of(inputs);
  std::vector<const void*> addresses;
  for (const TensorView& input : inputs) {
    require(input.data != nullptr || std::ranges::count(input.shape, 0) > 0, "the input {} has no data",
            interface_.inputs[addresses.size()].name);
    addresses.push_back(input.data);
  }
  const std::shared_ptr<const Runnable> runnable = select(sizes, addresses);
  const Program& program = runnable->executable->program();
  check_sizes(program.requirements, program.symbols, sizes);
  std::vector<void*> outputs;
  for (const Port& port : program.outputs())
    outputs.push_back(allocate(outputs.size(), port.type.dtype, evaluate(port.type.shape, sizes)));
  runnable->executable->run(sizes, runnable->bind(addresses), runnable->prepared.get(), outputs, threads_);
  check(sizes, addresses, outputs);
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
    Artefact artefact = read_artefact(file, options.check_weights.value_or(true));
    const Program& program = choose_program(artefact, options.isa);
    Interface interface{program.symbols, std::move(artefact.inputs)};
    for (const Port& output : program.outputs()) interface.outputs.push_back(output.name);
    return std::make_unique<ArtefactModel>(
        std::move(interface), Threads{&executor, options.threads.value_or(available_cpus())},
        std::make_shared<const Runnable>(
            Runnable{std::make_shared<const Executable>(program), std::move(artefact.feeds)}));
  });
}

}  // namespace fusee::api
