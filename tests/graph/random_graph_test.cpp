#include "testing/random_graph.h"

#include <set>

#include "graph/interpreter.h"
#include "graph/text.h"
#include "testing/graphs.h"
#include "testing/tensors.h"

namespace fusee::test {
namespace {

void expect_equal(const Graph& a, const Graph& b) {
  EXPECT_EQ(a.name, b.name);
  EXPECT_TRUE(a.symbols == b.symbols);
  EXPECT_EQ(a.parameters, b.parameters);
  ASSERT_EQ(a.size(), b.size());
  for (NodeId id = 0; id < a.size(); ++id) {
    EXPECT_TRUE(a[id].op == b[id].op && a[id].operands == b[id].operands && a[id].type == b[id].type) << "node " << id;
  }
}

TEST(RandomGraphs, SurviveTheTextForm) {
  for (const uint64_t seed : seeds(300)) {
    const RandomGraph graph = RandomGraph::make(seed, seed % 2 == 1);
    SCOPED_TRACE(graph.describe());
    const Module read = parse_module(to_text(graph.module));
    ASSERT_EQ(read.functions.size(), graph.module.functions.size());
    for (size_t i = 0; i < read.functions.size(); ++i) expect_equal(read.functions[i], graph.module.functions[i]);
    ASSERT_EQ(to_text(read), to_text(graph.module));
  }
}

TEST(RandomGraphs, RunAtAllSizes) {
  for (const uint64_t seed : seeds(100)) {
    const RandomGraph graph = RandomGraph::make(seed, true);
    SCOPED_TRACE(graph.describe());
    for (const std::vector<int64_t>& sizes : {graph.hints(), {0, 0}, {0, 3}, {1, 0}, {1, 1}}) {
      ASSERT_NO_THROW(interpret(graph.module, graph.inputs(sizes), sizes)) << sizes[0] << ", " << sizes[1];
    }
  }
}

TEST(RandomGraphs, HoldEveryKindOfNodeButLoopsEveryScalarOpAndEveryDType) {
  std::set<std::string_view> ops;
  std::set<DType> dtypes;
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    for (const Node& node : Graph(RandomGraph::make(seed, false).module.main()).nodes) {
      ops.insert(name_of(node.op));
      dtypes.insert(node.type.dtype);
    }
  }
  // Those of loops come last, and have random graphs of their own in tests/compiler. A bit cast would make NaNs
  // whose bits differ between the interpreter and a kernel.
  EXPECT_EQ(ops.size(), Op(op::Loop{}).index() - 2 + scalar_ops().size());
  EXPECT_EQ(dtypes.size(), kDTypes.size());
}

}  // namespace
}  // namespace fusee::test
