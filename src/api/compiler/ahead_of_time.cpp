#include "api/compiler/ahead_of_time.h"

#include <algorithm>

#include "api/compiler/in_place.h"
#include "api/compiler/originals.h"
#include "api/runtime/model.h"
#include "compiler/compiled_function.h"
#include "graph/text.h"
#include "plan/inputs_read.h"
#include "support/float_mode.h"

namespace fusee::api {
namespace {

/// Drops the prepare plan and its kernels, so that the prepared weights become inputs. Adds `guards` to the
/// requirements.
Program without_preparation(Program program, const std::vector<Requirement>& guards) {
  int kernels = 0;
  for (const Step& step : program.run.steps) kernels = std::max(kernels, step.kernel + 1);
  program.kernels.resize(kernels);
  program.prepare = {.inputs = program.run.inputs};
  program.requirements.insert(program.requirements.begin(), guards.begin(), guards.end());
  return program;
}

void drop_unread_weights(Artefact& artefact) {
  std::vector<bool> read(artefact.feeds.size());
  for (const Program& program : artefact.programs) {
    const std::vector<bool> read_by_program = inputs_read_by(program.run);
    for (size_t i = 0; i < read.size(); ++i) read[i] = read[i] || read_by_program[i];
  }
  for (size_t i = 0; i < read.size(); ++i) {
    if (!read[i]) artefact.feeds[i].weight = {};
  }
}

}  // namespace

Artefact make_artefact(ArtefactContents contents, CompileSettings settings, const tune::Observer& observer) {
  require(!settings.target.is_gpu(), "a .fusee file holds code for CPUs only; compile it with --device cpu");
  const FloatModeScope default_mode;
  Artefact artefact;
  Graph& graph = contents.module.functions.back();
  for (size_t i = 0; i < graph.parameters.size(); ++i) {
    const std::optional<Bytes>& weight = contents.weights[i];
    std::get<op::Parameter>(graph.nodes[graph.parameters[i]].op).frozen = weight.has_value();
    artefact.feeds.push_back(weight ? Feed{.weight = *weight} : Feed{static_cast<int>(artefact.inputs.size())});
    if (!weight) artefact.inputs.push_back(contents.declared[i]);
  }
  artefact.graph = to_text(contents.module);
  artefact.buffers = std::move(contents.buffers);
  std::vector<int> caller_inputs;
  for (const Feed& feed : artefact.feeds) caller_inputs.push_back(feed.input);
  InPlace in_place = update_in_place(std::move(contents.module), caller_inputs, contents.guards);
  artefact.appends = std::move(in_place.appends);
  settings.aliases = std::move(in_place.aliases);

  CompiledFunction function(in_place.module, settings);
  const Runnable packer{function.first_executable(), artefact.feeds};
  Originals originals(packer.executable->program(), packer.feeds);
  const std::shared_ptr<const Prepared> prepared = function.prepare(
      packer.bind({}), {.count = settings.threads}, originals.release_while_packing(Release::kMoveToDisk));
  const std::vector<Port>& packed = packer.executable->program().prepare.outputs;
  for (size_t i = 0; i < packed.size(); ++i) {
    const std::string_view bytes(static_cast<const char*>(prepared->buffers()[i]), packed[i].type.bytes().constant());
    artefact.feeds.push_back({.weight = {bytes, prepared}});
  }

  const std::vector<const void*> weights = Runnable{.feeds = artefact.feeds}.bind({});
  for (const Isa isa : contents.isas) {
    const bool is_tuned = isa == settings.target.isa;
    if (is_tuned) function.compilation()->tune(weights, own_executor(), observer);
    CompileSettings other{
        .target = Target::of(isa), .threads = settings.threads, .freeze = settings.freeze, .aliases = settings.aliases};
    if (!settings.dump.empty()) other.dump = fmt::format("{}/{}", settings.dump, to_string(isa));
    const Program& program = artefact.programs.emplace_back(without_preparation(
        is_tuned ? *function.compilation()->program() : compile(in_place.module, other), contents.guards));
    invariant(program.inputs().size() == artefact.feeds.size(), "two ISAs prepare different weights");
  }
  drop_unread_weights(artefact);
  return artefact;
}

std::vector<Isa> host_family() {
  std::vector<Isa> family;
  const Isa best = best_host_isa();
  const Target host = Target::of(best);
  for (const Isa isa : kIsas) {
    const Target target = Target::of(isa);
    if (isa == target.base ? target.triple == host.triple : target.base == host.base && isa >= best)
      family.push_back(isa);
  }
  return family;
}

}  // namespace fusee::api
