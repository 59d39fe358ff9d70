#include "tools/report/table.h"

#include <gmock/gmock.h>

#include "support/utf8.h"

namespace fusee::report {
namespace {

TEST(Table, AlignsByCharacters) {
  const Table table{"Times", {{"name"}, {"±", true}, {"note"}}, {{"größe", "1.5", ""}, {"b", "10.25", "slow"}}};
  EXPECT_EQ(to_text({table, {"The end."}}),
            "Times\nname       ±  note\ngröße    1.5\nb      10.25  slow\n\nThe end.\n");
}

TEST(Table, WrapsTextToFitAndKeepsShapesWhole) {
  const std::string word(100, 'w');
  const Table table{.columns = {{"name"}, {"ms", true}, {"ops"}, {.title = "shapes", .stacked = true}},
                    .rows = {{"a", "1.5", word + word, word + " f32[1, 2, 3, 4]"}}};
  const std::string indent(11, ' ');
  EXPECT_EQ(to_text({table}), "name   ms  ops / shapes\na     1.5  " + std::string(109, 'w') + "\n" + indent +
                                  std::string(91, 'w') + "\n" + indent + word + "\n" + indent + "f32[1, 2, 3, 4]\n");
}

TEST(Table, NamesStayText) {
  const Table table{"<b>", {{"module"}}, {{"</td><script>\"&\x1b[2J\n"}}};
  EXPECT_EQ(to_text({table}), "<b>\nmodule\n</td><script>\"&?[2J?\n");
  EXPECT_THAT(to_html({table}), ::testing::HasSubstr(">&#60;/td&#62;&#60;script&#62;&#34;&#38;?[2J?</td>"));
  EXPECT_THAT(to_html({table}), ::testing::HasSubstr("<p>&#60;b&#62;</p>"));
}

TEST(Table, OnlyWellFormedCharactersArePrinted) {
  const std::string plain = " ~\u00a0\u00e9\u0800\ud7ff\ufffd\U00010000\U0010ffff";
  EXPECT_EQ(printable(plain), plain);
  EXPECT_TRUE(is_utf8(plain));
  EXPECT_EQ(printable("a\x1f\x7f\u0080\u009b\ufffe\uffffz"), "a??????z");
  for (const std::string broken : {"\x80", "\xff", "\xc3", "\xe2\x82", "\xc0\xaf", "\xe0\x9f\xbf", "\xed\xa0\x80",
                                   "\xf0\x8f\xbf\xbf", "\xf4\x90\x80\x80"}) {
    EXPECT_EQ(printable(broken + "z"), std::string(broken.size(), '?') + "z");
    EXPECT_FALSE(is_utf8("a" + broken));
  }
}

}  // namespace
}  // namespace fusee::report
