// Prints and parses the .fir text form of the IR, which docs/reference/fir.md describes.
#pragma once

#include <string>
#include <string_view>

#include "graph/graph.h"

namespace fusee {

std::string to_text(const Module& module);
std::string to_text(const Graph& graph);

/// Parses and verifies a module. A mistake in the text is an Error whose message starts "NAME:LINE:COLUMN: ".
Module parse_module(std::string_view text, std::string_view name = "<text>");

}  // namespace fusee
