#include "tools/gate/check.h"

#include "testing/graphs.h"

namespace fusee::gate {
namespace {

using test::throws;
using ::testing::HasSubstr;
using Verdict = Judgement::Verdict;

Counts expectations(std::string_view text) { return read_counts(text, "expected.csv", Role::kExpectations); }
Counts results(std::string_view text) { return read_counts(text, "results.csv", Role::kResults); }

std::pair<Verdict, bool> judge(std::string_view expected, std::string_view actual, const Counts* base = nullptr) {
  const Check result = check(expectations(expected), results(actual), base);
  return {result.judgements.back().verdict, result.passed()};
}

TEST(Gate, GivesPyTorchsVerdicts) {
  constexpr std::string_view kExpected = "a,n,1000,0.015";
  EXPECT_EQ(judge(kExpected, "a,n,1015"), std::pair(Verdict::kPass, true));
  EXPECT_EQ(judge(kExpected, "a,n,985"), std::pair(Verdict::kPass, true));
  EXPECT_EQ(judge(kExpected, "a,n,1016"), std::pair(Verdict::kRegression, false));
  EXPECT_EQ(judge(kExpected, "a,n,984"), std::pair(Verdict::kWin, false));
  EXPECT_EQ(judge(kExpected, "a,n,1000\na,m,5"), std::pair(Verdict::kNoExpectation, true));
  EXPECT_EQ(judge(kExpected, ""), std::pair(Verdict::kNoResult, false));
}

TEST(Gate, ABaseReplacesOldDriftAndAWinPasses) {
  const Counts base = results("a,n,2000");
  EXPECT_EQ(judge("a,n,1000,0.02", "a,n,2040", &base), std::pair(Verdict::kPass, true));
  EXPECT_EQ(judge("a,n,1000,0.02", "a,n,2041", &base), std::pair(Verdict::kRegression, false));
  EXPECT_EQ(judge("a,n,1000,0.02", "a,n,1000", &base), std::pair(Verdict::kWin, true));
}

TEST(Gate, CountsFromAnotherToolchainAreNotJudged) {
  constexpr std::string_view kExpected = "# toolchain: gcc 12,,,\na,n,1000,0.02";
  EXPECT_TRUE(judge(kExpected, "# toolchain: gcc 12\na,n,1000").second);
  EXPECT_THAT([&] { judge(kExpected, "# toolchain: gcc 14\na,n,1000"); }, throws("with --base"));
  EXPECT_THAT([&] { judge(kExpected, "a,n,1000"); }, throws("names none"));
  const Counts base = results("# toolchain: gcc 14\na,n,7");
  EXPECT_TRUE(judge(kExpected, "# toolchain: gcc 14\na,n,7", &base).second);
}

TEST(Gate, ARegressionNamesThePhasesThatGrew) {
  const Check result = check(expectations("a,n,100,0.02\na/x,n,50,0.02\na/y,n,40,0.02\na/z,n,10,0.02"),
                             results("a,n,110\na/x,n,51\na/y,n,50\na/z,n,9"), nullptr);
  EXPECT_THAT(to_text(result), HasSubstr("The phases of a that grew: y +25.00%, x +2.00%\n"));
}

TEST(Gate, AnUpdateMovesWhatHasMovedAndCanAddRows) {
  const Counts old = expectations("# ours\na,n,1000,0.03\nb,n,1000,0.03");
  const Counts now = results("a,n,1009\nb,n,8.5e9\nc,n,5");
  EXPECT_EQ(write_expectations(updated(old, now, true)),
            "# ours\na,n,1000,0.03\n\nb,n,8500000000,0.03\n\nc,n,5,0.02\n");
  EXPECT_EQ(updated(old, now, false).rows.size(), 2);
}

TEST(Counts, AreReadAsSpreadsheetsSaveThem) {
  for (const char* text :
       {"\xef\xbb\xbf"
        "name,metric,value,margin\r\n,,,\r\na,n,8.5E+09,0.015\r\n",
        "sep=;\na;n;8,5E+09;0,015;;", R"("a", "n", "8500000000", "1.5%")", "a\tn\t8500000000\t0.015\r"}) {
    EXPECT_EQ(write_expectations(expectations(text)), "a,n,8500000000,0.015\n") << text;
  }
}

TEST(Counts, AMistakeNamesItsLine) {
  const auto read = [](const char* text) { return [=] { results(text); }; };
  EXPECT_THAT(read("a,n,1\n\na,n,2"), throws("results.csv, line 3: a n is a duplicate of line 1"));
  EXPECT_THAT(read("a,n,many"), throws("line 1: the value 'many' is not a number"));
  EXPECT_THAT(read("a,n,1\r\nb,n,nan"), throws("line 2: the value 'nan'"));
  EXPECT_THAT(read("a;n;1,500"), throws("without marks between thousands"));
  EXPECT_THAT(read("a;n;950.000"), throws("without marks between thousands"));
  EXPECT_THAT(read("a,n,1,500"), throws("there are 4 fields"));
  EXPECT_THAT([] { expectations("a,n,1,1.5"); }, throws("write 0.015 for 1.5%"));
}

TEST(Counts, NamesStayText) {
  const Counts odd{.rows = {{"=SUM(A1), \"x\" | <b>_y_", "n", 1, 0.02}}};
  EXPECT_EQ(write_expectations(odd), "\"'=SUM(A1), \"\"x\"\" | <b>_y_\",n,1,0.02\n");
  EXPECT_EQ(expectations(write_expectations(odd)).rows.at(0).name, odd.rows[0].name);
  EXPECT_THAT(to_markdown(check(odd, odd, nullptr)), HasSubstr("&#124; &#60;b&#62;&#95;y&#95; |"));
}

TEST(Gate, APhaseMayFallBelowTheShareThatGetsARow) {
  constexpr std::string_view kResults = "# counter: callgrind\na,n,10000";
  EXPECT_EQ(judge("a,n,10000,0.02\na/x,n,101,0.02", kResults), std::pair(Verdict::kPass, true));
  EXPECT_EQ(judge("a,n,10000,0.02\na/x,n,150,0.02", kResults), std::pair(Verdict::kWin, false));
  EXPECT_EQ(judge("a,n,10000,0.02\na/x,n,101,0.02", "a,n,10000"), std::pair(Verdict::kNoResult, false));
  EXPECT_EQ(updated(expectations("a,n,10000,0.02\na/x,n,150,0.02"), results(kResults), true).rows.size(), 1);
}

TEST(Gate, AnUpdateKeepsCommentsInPlaceAndNeverMixesConditions) {
  const Counts old = expectations("# counter: callgrind\na,n,1000,0.03\n# why\nb,n,1000,0.1\n# end");
  EXPECT_EQ(write_expectations(updated(old, results("# counter: perf\na,n,1001\nb,n,1002"), true)),
            "# counter: perf\n\na,n,1001,0.03\n\n# why\nb,n,1002,0.1\n# end\n");
  EXPECT_THAT([&] { updated(old, results("# counter: perf\na,n,1001"), true); }, throws("no count for b"));
}

}  // namespace
}  // namespace fusee::gate
