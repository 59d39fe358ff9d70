#pragma once

#include <span>
#include <vector>

#include "graph/builder.h"
#include "shape/requirement.h"

namespace fusee {

/// Checks everything that the comments in graph.h and op.h promise, and throws an Error that names the node.
void verify(const Graph& graph);
void verify(const Module& module);

/// Every Dim in a node's type and attributes.
std::vector<Dim> dims_of(const Node& node);

/// The type of output `result` of a call to `callee`. Throws an Error if the operands do not fit.
Type call_type(const Graph& callee, int result, std::span<const Type* const> operands);

/// What the verifier cannot know before the symbols have values: that no size or amount of padding is negative,
/// and that each view stays inside its operand. Those that are proven are left out, and none is listed twice.
std::vector<Requirement> size_requirements(const Graph& graph);
/// Those of the builder's nodes from `first` on.
std::vector<Requirement> size_requirements(const Builder& builder, NodeId first);

}  // namespace fusee
