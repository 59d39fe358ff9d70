#pragma once

#include <string>
#include <string_view>

#include "graph/graph.h"

// The .fir text form, described in docs/fir.md.
namespace fusee {

std::string to_text(const Module& module);
std::string to_text(const Graph& graph);

/// A verified module. A mistake is an Error that starts "NAME:LINE:COLUMN: ".
Module parse_module(std::string_view text, std::string_view name = "<text>");

}  // namespace fusee
