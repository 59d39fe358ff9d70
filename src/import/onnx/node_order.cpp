#include "import/onnx/node_order.h"

#include <unordered_map>
#include <unordered_set>

namespace fusee::onnx {
namespace {

using Names = std::vector<std::string_view>;

/// The node's inputs, and the names that its graphs take from outside.
Names names_read_by(const NodeProto& node) {
  Names names = node.inputs;
  for (const Attribute& attribute : node.attributes) {
    if (!attribute.graph) continue;
    const GraphProto& graph = *attribute.graph;
    std::unordered_set<std::string_view> own;
    for (const ValueInfo& input : graph.inputs) own.insert(input.name);
    const auto note = [&](std::string_view name) {
      if (!graph.initializers.contains(name) && own.insert(name).second) names.push_back(name);
    };
    for (const NodeProto& inner : graph.nodes) {
      for (const std::string_view name : names_read_by(inner)) note(name);
      own.insert(inner.outputs.begin(), inner.outputs.end());
    }
    for (const ValueInfo& output : graph.outputs) note(output.name);
  }
  return names;
}

}  // namespace

void sort_nodes(GraphProto& graph) {
  std::unordered_map<std::string_view, size_t> writers;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string_view name : graph.nodes[i].outputs) writers.emplace(name, i);
  }
  writers.erase("");
  for (const ValueInfo& input : graph.inputs) writers.erase(input.name);

  std::vector<NodeProto> sorted;
  std::vector<bool> reached(graph.nodes.size());
  std::vector<std::pair<size_t, Names>> waiting;  // Each node, with the names that it has yet to look up.
  const auto reach = [&](size_t node) {
    if (!reached[node]) waiting.emplace_back(node, names_read_by(graph.nodes[node]));
    reached[node] = true;
  };
  for (size_t first = 0; first < graph.nodes.size(); ++first) {
    for (reach(first); !waiting.empty();) {
      auto& [node, names] = waiting.back();
      if (names.empty()) {
        sorted.push_back(std::move(graph.nodes[node]));
        waiting.pop_back();
        continue;
      }
      const auto writer = writers.find(names.back());
      names.pop_back();
      if (writer != writers.end()) reach(writer->second);
    }
  }
  graph.nodes = std::move(sorted);
}

}  // namespace fusee::onnx
