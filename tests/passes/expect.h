#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <string>
#include <string_view>

#include "cpu/passes.h"
#include "graph/interpreter.h"
#include "graph/text.h"
#include "graph/verify.h"
#include "passes/passes.h"
#include "testing/graphs.h"
#include "testing/tensors.h"

namespace fusee::test {

using PassFunction = Graph (*)(const Graph&);

/// The pass's result, after checking that it is valid and gives the same values.
inline Graph after(PassFunction pass, std::string_view text, double tolerance = 0) {
  const Graph graph = graph_of(text);
  Graph result = pass(graph);
  verify(result);
  const std::vector<int64_t> sizes = hints_of(graph.symbols);
  const std::vector<Tensor> inputs = random_inputs(graph, 0, sizes);
  expect_close(interpret(cpu::unpack_weights(result), inputs, sizes), interpret(graph, inputs, sizes), tolerance);
  return result;
}

/// The ops but parameters, in order: "view add".
inline std::string ops_of(const Graph& graph) {
  std::string names;
  for (const Node& node : graph.nodes) {
    if (!node.is<op::Parameter>()) names += (names.empty() ? "" : " ") + std::string(name_of(node.op));
  }
  return names;
}

inline const Node& first(const Graph& graph, std::string_view name) {
  return graph.nodes.at(std::ranges::find(graph.nodes, name, [](const Node& node) { return name_of(node.op); }) -
                        graph.nodes.begin());
}

inline void expect_unchanged(PassFunction pass, std::string_view text) {
  EXPECT_EQ(to_text(pass(graph_of(text))), to_text(graph_of(text)));
}

}  // namespace fusee::test
