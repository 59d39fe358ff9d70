// usage: write_seeds FOLDER. Writes the seeds of Fusee's own formats to FOLDER/fir and FOLDER/fusee.
#include "graph/text.h"
#include "graph/verify.h"
#include "plan/artefact.h"
#include "support/error.h"
#include "support/files.h"
#include "testing/random_graph.h"
#include "testing/sized_graph.h"

namespace fusee::test {
namespace {

/// With the graph's ports and sizes, and made-up code, which spares the fuzzers' build the compiler.
Artefact artefact_of(const Graph& graph) {
  Program program{Isa::kAvx2, graph.symbols, size_requirements(graph), {{"map_0", std::vector<std::byte>(4), 1}}};
  Artefact artefact{.graph = "graph"};
  for (const NodeId id : graph.parameters) {
    artefact.feeds.push_back({static_cast<int>(artefact.inputs.size())});
    artefact.inputs.push_back({graph[id].as<op::Parameter>()->name, graph[id].type});
  }
  program.run.inputs = artefact.inputs;
  artefact.feeds.push_back({.weight = Bytes::of("four")});
  program.run.inputs.push_back({"weight", {DType::kF32}});
  for (const Output& output : graph.outputs) {
    const Type& type = graph[output.node].type;
    const int index = static_cast<int>(program.run.outputs.size());
    program.run.outputs.push_back({output.name, type});
    program.run.slot_bytes.push_back(max(type.bytes(), 64));
    program.run.steps.push_back({.buffers = {{Location::Space::kInput}, {Location::Space::kOutput, index}, {}},
                                 .tasks = ceil_div(type.numel(), 16),
                                 .work = min(type.numel(), 1000)});
  }
  for (int symbol = 0; symbol < std::ssize(graph.symbols); ++symbol) {
    if (graph.symbols[symbol].kind != Symbol::Kind::kFromData) continue;
    const Dim size = Dim::symbol(symbol);
    program.run.phases.push_back({.end = static_cast<int>(program.run.steps.size()),
                                  .requirements = {{size - 1, 1, "empty"}},
                                  .needs = {{{}, size + 8}},
                                  .then = Phase::Then::kReadSizes,
                                  .symbols = {symbol}});
  }
  artefact.programs = {program, program};
  artefact.programs[1].isa = Isa::kBaseline;
  return artefact;
}

void write_seeds(const std::filesystem::path& folder) {
  constexpr int kSeeds = 200;
  make_folder(folder / "fir");
  make_folder(folder / "fusee");
  for (int seed = 0; seed < kSeeds; ++seed) {
    const Module module =
        seed % 4 == 3 ? Module{{random_sized_graph(seed)}} : RandomGraph::make(seed, seed % 2 == 0).module;
    write_file(folder / "fir" / std::to_string(seed), to_text(module));
    write_artefact(folder / "fusee" / std::to_string(seed), artefact_of(module.main()));
  }
}

}  // namespace
}  // namespace fusee::test

int main(int count, char** arguments) {
  fusee::require(count == 2, "usage: write_seeds FOLDER");
  fusee::test::write_seeds(arguments[1]);
}
