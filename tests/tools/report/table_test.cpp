#include "tools/report/table.h"

#include <gmock/gmock.h>

namespace fusee::report {
namespace {

TEST(Table, AlignsByCharacters) {
  const Table table{"Times", {{"name"}, {"±", true}, {"note"}}, {{"größe", "1.5", ""}, {"b", "10.25", "slow"}}};
  EXPECT_EQ(to_text({table, {"The end."}}),
            "Times\nname       ±  note\ngröße    1.5\nb      10.25  slow\n\nThe end.\n");
}

TEST(Table, NamesStayText) {
  const Table table{"<b>", {{"module"}}, {{"</td><script>\"&\x1b[2J\n"}}};
  EXPECT_EQ(to_text({table}), "<b>\nmodule\n</td><script>\"&?[2J?\n");
  EXPECT_THAT(to_html({table}), ::testing::HasSubstr(">&#60;/td&#62;&#60;script&#62;&#34;&#38;?[2J?</td>"));
  EXPECT_THAT(to_html({table}), ::testing::HasSubstr("<p>&#60;b&#62;</p>"));
}

}  // namespace
}  // namespace fusee::report
