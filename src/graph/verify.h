// The IR's verifier, and the conditions on symbolic sizes that can be checked only at run time.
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

/// The conditions that depend on the values of symbols: no size or amount of padding is negative, and each view stays
/// inside its operand. Provable conditions and duplicates are left out, and so are those that depend on data.
std::vector<Requirement> size_requirements(const Graph& graph);
/// The same, for the builder's nodes from `first` on.
std::vector<Requirement> size_requirements(const Builder& builder, NodeId first);
/// The conditions of one node that depend on data.
std::vector<Requirement> data_requirements(const Graph& graph, NodeId id);
/// Whether a node of this op, over this one operand, would have any.
bool has_data_requirement(const Op& op, const Node& operand, std::span<const Symbol> symbols);

}  // namespace fusee
