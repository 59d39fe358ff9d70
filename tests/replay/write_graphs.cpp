// usage: write_graphs FOLDER COUNT. Writes the gate's suite and so many random graphs as .fir files, for `make replay`.
#include "graph/text.h"
#include "support/error.h"
#include "support/files.h"
#include "testing/random_graph.h"
#include "tools/gate/suite.h"

int main(int count, char** arguments) {
  using namespace fusee;
  require(count == 3, "usage: write_graphs FOLDER COUNT");
  const std::filesystem::path folder = arguments[1];
  for (const gate::Benchmark& benchmark : gate::suite()) {
    write_file(folder / fmt::format("gate_{}.fir", benchmark.name), benchmark.text(1));
  }
  for (int seed = 0; seed < std::stoi(arguments[2]); ++seed) {
    const Module module = test::RandomGraph::make(seed, seed % 2 == 0).module;
    write_file(folder / fmt::format("random_{}.fir", seed), to_text(module));
  }
}
