#include "testing/graphs.h"

#include "graph/text.h"

namespace fusee::test {

Module module_of(std::string_view text) { return parse_module("fir 1; " + std::string(text)); }

Graph graph_of(std::string_view text) { return module_of(text).main(); }

}  // namespace fusee::test
