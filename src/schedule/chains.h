#pragma once

#include "schedule/grouping.h"

namespace fusee {

/// Joins each depthwise convolution with the products before and after it into a ChainKernel, where nothing else needs
/// what lies between them and the policy agrees. The decisions are added to the pairs. For a grouping without loops.
void chain_convolutions(Grouping& grouping, const Graph& graph, const CostModel& costs, const FusionPolicy& policy);

}  // namespace fusee
