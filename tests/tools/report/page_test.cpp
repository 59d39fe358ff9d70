#include "tools/report/page.h"

#include "testing/graphs.h"
#include "tools/report/charts.h"

namespace fusee::report {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

TEST(Page, HasEveryPartAndKeepsNamesAsText) {
  const Module module = test::module_of(R"(x = parameter f32[8, 16]; w = parameter f32[16, 32] frozen
      p = matmul x, w from="<op>" in="</script>"; v = parameter f32[32, 16] frozen; y = matmul p, v; output y)");
  const Subject subject{"<title>x", {"<note>"}, {{"<fallback>", "<why>"}}, {{.name = "\"><span", .duration_ns = 5}}};
  const std::string page =
      make_page({.graphs = {std::make_shared<Compilation>(module, CompileSettings())}}, subject, false);
  for (const char* raw : {"<op>", "<title>x", "<note>", "<fallback>", "<why>", "\"><span"})
    EXPECT_THAT(page, Not(HasSubstr(raw)));
  EXPECT_EQ(page.find("</script>"), page.rfind("</script>"));
  for (const char* part : {"&#60;/script&#62;", "<circle", "define void", "prepare_", "at most 1.02 kB of them"}) {
    EXPECT_THAT(page, HasSubstr(part));
  }
}

TEST(Page, ServesAModelWithNoGraph) { EXPECT_THAT(make_page({}, {}, true), HasSubstr("There is no kernel.")); }

TEST(FlameChart, NestsSpansAndLeavesIdleTimeOut) {
  const std::string chart = flame_chart({{.name = "late", .start_ns = 9000, .duration_ns = 300},
                                         {.name = "inner", .start_ns = 1050, .duration_ns = 50},
                                         {.name = "outer", .start_ns = 1000, .duration_ns = 100}});
  EXPECT_THAT(chart, HasSubstr(R"(left:12.50000%;width:12.50000%;top:19px" title="inner)"));
  EXPECT_THAT(chart, HasSubstr(R"(left:25.00000%;width:75.00000%;top:0px" title="late)"));
}

}  // namespace
}  // namespace fusee::report
