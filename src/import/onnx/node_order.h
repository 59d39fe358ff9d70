// Sorts the nodes of a graph, which the format asks of its writers, and some of ONNX Runtime's tools do not do.
#pragma once

#include "import/onnx/proto.h"

namespace fusee::onnx {

/// Afterwards each node comes after those that define its inputs and the names that its own graphs use, unless they
/// form a cycle. A graph that is in order stays as it is.
void sort_nodes(GraphProto& graph);

}  // namespace fusee::onnx
