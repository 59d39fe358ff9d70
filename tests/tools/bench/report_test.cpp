#include "tools/bench/report.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "support/files.h"
#include "testing/graphs.h"
#include "testing/scratch_folder.h"
#include "tools/bench/results_file.h"

namespace fusee::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using Json = nlohmann::json;

/// A record whose first three samples are slow.
Json record(const std::string& model, const std::string& backend, double timestamp, std::vector<double> times) {
  times.insert(times.begin(), {100, 50, 50});
  return {{"model", {{"suite_name", "s"}, {"model_name", model}}},
          {"experiment",
           {{"accelerator", "cpu"}, {"dynamo", backend == "eager" ? Json() : Json(backend)}, {"test", "eval"}}},
          {"metrics", {{"total_time", times}, {"per_iter_time", times}}},
          {"timestamp", timestamp}};
}

Json with(Json base, const Json& changes) {
  base.merge_patch(changes);
  return base;
}

std::string lines(const std::vector<Json>& records) {
  std::string text;
  for (const Json& each : records) text += each.dump() + "\n";
  return text;
}

std::string report_of(const std::string& text, const std::string& report, const bench::Selection& selection = {},
                      const std::string& format = "csv") {
  return bench::write_report(bench::compare(bench::parse_results(text, "r").records, selection), selection,
                             {report, format});
}

std::string without_titles(const std::string& table) { return table.substr(table.find('\n') + 1); }

const std::vector<Json>& two_days() {
  static const std::vector<Json> kRecords{record("a", "fusee", 0, {2}),        record("a", "eager", 0, {4}),
                                          record("b", "eager", 0, {8}),        record("b", "fusee", 0, {1}),
                                          record("a", "eager", 86400.5, {2}),  record("a", "fusee", 86400.5, {1}),
                                          record("b", "eager", 86400.5, {16}), record("b", "fusee", 86400.5, {8})};
  return kRecords;
}

TEST(BenchReport, GivesEachKindOfReport) {
  const std::string text = lines(two_days());
  EXPECT_EQ(report_of(text, "speedup"),
            "# Datetime(UTC),Speedup(Eager/Oldest Eager),StdDev,Speedup(fusee/Oldest Eager),StdDev\n"
            "1970-01-01 00:00:00,1.0,0.0,4.0,0.0\n"
            "1970-01-02 00:00:00.500000,1.0,0.0,2.0,0.0\n");
  EXPECT_EQ(without_titles(report_of(text, "latest")), "0,0.5,0.0,b,1.0,0.0,b\n1,2.0,0.0,a,4.0,0.0,a\n");
  EXPECT_EQ(without_titles(report_of(text, "latest_grouped", {.latest_baseline = true})),
            "a,1.0,0.0,2.0,0.0\nb,1.0,0.0,2.0,0.0\nGEOMEAN,1.0,0.0,2.0,0.0\n");
  EXPECT_THAT(report_of(text, "histogram"), HasSubstr("00:00:00,1.0,1.0,1.0,7.7,5.0,2.3\n"));
  EXPECT_THAT(report_of(text, "speedup", {.backends = {"fusee", "eager"}}), HasSubstr("00:00:00,1.0,0.0,0.25,0.0\n"));
}

TEST(BenchReport, CarriesErrorsAndFindsCompileTime) {
  // The means are 10 and 5, and the relative errors 0.3 and 0.4.
  const std::string text = lines({record("a", "eager", 0, {7, 10, 13}), record("a", "fusee", 0, {3, 5, 7})});
  EXPECT_THAT(report_of(text, "latest_grouped"), HasSubstr("a,1.0,0.42426407,2.0,1.0\n"));
  // 100 - 26 against 100 - 23.
  EXPECT_THAT(report_of(text, "latest_grouped", {.compile_time = true}), HasSubstr("a,1.0,0.0,0.96103896,0.0\n"));
}

TEST(BenchReport, ComparesOnlyLikeWithLike) {
  const auto batched = [](const char* backend, int size, double time) {
    return with(record("a", backend, 0, {time}), {{"experiment", {{"batch_size", size}}}});
  };
  const std::string text =
      lines({batched("eager", 1, 2), batched("fusee", 1, 1), batched("eager", 8, 16), batched("fusee", 8, 2),
             batched("fusee", 64, 0.001), with(batched("fusee", 1, 0.001), {{"experiment", {{"test", "train"}}}})});
  EXPECT_THAT(report_of(text, "latest_grouped"), HasSubstr("\na,1.0,0.0,4.0,0.0\n"));
}

TEST(BenchReport, AWrongResultIsNoSpeedUp) {
  std::vector<Json> records = two_days();
  records[5]["verification_code"] = records[7]["verification_code"] = "FAIL";
  EXPECT_EQ(without_titles(report_of(lines(records), "latest_grouped")),
            "b,0.5,0.0,,\na,2.0,0.0,,\nGEOMEAN,1.0,0.0,,\n");
}

TEST(BenchReport, AFailureHidesTheOlderSpeedUp) {
  std::vector<Json> records = two_days();
  records[5]["metrics"] = records[7]["metrics"] = {{"error", "no"}};
  EXPECT_THAT(report_of(lines(records), "latest_grouped"), HasSubstr("GEOMEAN,1.0,0.0,,\n"));
}

TEST(BenchReport, AModelThatIsWrongAtOneSizeHasNoSpeedUp) {
  const Json larger{{"experiment", {{"batch_size", 8}}}, {"verification_code", "FAIL"}};
  const std::string text =
      lines({record("a", "eager", 0, {4}), record("a", "fusee", 0, {1}), with(record("a", "fusee", 0, {1}), larger)});
  EXPECT_THAT(report_of(text, "latest_grouped"), HasSubstr("\na,1.0,0.0,,\n"));
}

TEST(BenchReport, NeverComparesTwoKindsOfMachine) {
  const auto on = [](const char* cpu, const Json& base) {
    return with(base, {{"experiment", {{"accelerator_model", cpu}}}});
  };
  const auto records =
      bench::parse_results(lines({on("x", record("a", "eager", 0, {1})), on("y", record("a", "eager", 1, {2})),
                                  on("z", record("a", "fusee", 1, {2}))}),
                           "r")
          .records;
  EXPECT_EQ(bench::find_regressions(records, {}, 5).compared, 0U);
  EXPECT_THAT(bench::compare(records, {}).left_out, ElementsAre("a, fusee, eval (no baseline)"));
  EXPECT_THAT([&] { bench::compare(records, {.backends = {"eager", "fuse"}}); },
              ::testing::ThrowsMessage<Error>(HasSubstr("'fuse'; they are of eager, fusee")));
}

TEST(BenchReport, PartitionsThatStartedApartAreOneRun) {
  const auto part = [](const char* model, const char* backend, double timestamp, int id, double time) {
    return with(record(model, backend, timestamp, {time}), {{"partition", {{"matrix", "m"}, {"id", id}}}});
  };
  const std::string text = lines({part("a", "eager", 0, 0, 2), part("a", "fusee", 0, 0, 1), part("b", "eager", 9, 1, 8),
                                  part("b", "fusee", 9, 1, 1)});
  EXPECT_EQ(without_titles(report_of(text, "speedup")), "1970-01-01 00:00:00,1.0,0.0,4.0,0.0\n");
}

TEST(BenchReport, ARegressionIsBeyondNoise) {
  const auto found = [](const Json& now) {
    const std::string text = lines({record("a", "fusee", 0, {10, 10}), now});
    return bench::find_regressions(bench::parse_results(text, "r").records, {}, 5).found;
  };
  EXPECT_THAT(found(record("a", "fusee", 1, {11, 11})), ElementsAre("a, fusee, eval takes 10.0% ± 0.0% longer"));
  EXPECT_THAT(found(record("a", "fusee", 1, {10.4, 10.4})), IsEmpty());
  EXPECT_THAT(found(record("a", "fusee", 1, {9, 13})), IsEmpty());
  EXPECT_THAT(found(with(record("a", "fusee", 1, {1}), {{"metrics", {{"error", "no"}}}})),
              ElementsAre(HasSubstr("now fails")));
  EXPECT_THAT(found(with(record("a", "fusee", 1, {1}), {{"verification_code", "FAIL"}})),
              ElementsAre(HasSubstr("wrong result")));
}

TEST(BenchReport, NamesStayText) {
  const std::string name = "=cmd|<script>\"a\",\x1b";
  const std::string text = lines({record(name, "eager", 0, {2}), record(name, "<b>", 0, {1})});
  EXPECT_THAT(report_of(text, "latest_grouped"), HasSubstr("\n\"'=cmd|<script>\"\"a\"\",?\",1.0"));
  for (const char* format : {"html", "svg", "md"}) {
    EXPECT_THAT(report_of(text, "latest_grouped", {}, format),
                AllOf(HasSubstr("script"), Not(HasSubstr("<script")), Not(HasSubstr("<b>")), Not(HasSubstr("\x1b"))));
  }
}

TEST(ResultsFile, ReadsTheSameHoweverItWasSaved) {
  std::string saved = "\xef\xbb\xbf";
  for (const Json& each : two_days()) saved += each.dump() + "\r\n \r\n";
  EXPECT_EQ(report_of(saved, "speedup"), report_of(lines(two_days()), "speedup"));
}

TEST(ResultsFile, NamesABrokenLine) {
  const std::string good = lines({record("a", "eager", 0, {1})});
  const auto refused = [&](const std::string& line, const std::string& cause) {
    EXPECT_THAT([&] { bench::parse_results(good + "\n" + line + "\n" + good, "r.jsonl"); },
                ::testing::ThrowsMessage<Error>(AllOf(HasSubstr("r.jsonl:3"), HasSubstr(cause))));
  };
  refused(good.substr(0, 40), "not JSON");
  refused("[1]", "lacks");
  refused(record("a", "eager", 0, {-1}).dump(), "a time is -1");
  refused(with(record("a", "eager", 0, {1}), {{"version", 2}}).dump(), "version 2");
  const auto timed = [](const Json& total, const Json& each) {
    return with(record("a", "eager", 0, {1}), {{"metrics", {{"total_time", total}, {"per_iter_time", each}}}}).dump();
  };
  refused(timed({nullptr, 1}, {9, 1}), "a time in metrics.total_time is null");
  refused(timed({9, 1}, {9, nullptr}), "a time in metrics.per_iter_time is null");
  for (const Json& time : {Json(true), Json("1"), Json::object(), Json::array({1})})
    refused(timed(Json::array({9, time}), {9, 1}), "a time is no number");
}

TEST(ResultsFile, TakesListsOfTimesThatAreNullOrMissing) {
  Json failed = record("a", "eager", 0, {1});
  failed["metrics"] = {{"total_time", nullptr}, {"per_iter_time", nullptr}};
  EXPECT_FALSE(bench::parse_record(failed.dump()).good());
  const Json totals_only = with(failed, {{"metrics", {{"total_time", {8, 4}}}}, {"iterations_per_run", 4}});
  EXPECT_THAT(bench::parse_record(totals_only.dump()).per_iter_time, ElementsAre(2, 1));
}

TEST(ResultsFile, ATornLastLineIsMendedWhereverItEnds) {
  const ScratchFolder folder;
  const std::string line = record("a", "eager", 0, {1}).dump();
  for (size_t length = 0; length <= line.size(); length += length + 9 < line.size() ? 9 : 1) {
    write_file(folder / "r", line + "\n" + line.substr(0, length));
    const size_t whole = length == line.size() ? 2 : 1;
    EXPECT_EQ(bench::resume(folder / "r").size(), whole);
    bench::append(folder / "r", line);
    EXPECT_EQ(read_file(folder / "r"), fmt::format("{}\n", fmt::join(std::vector(whole + 1, line), "\n")));
  }
}

TEST(BenchReport, ALoneSampleIsNoRunTime) {
  const Json lone = with(record("a", "fusee", 1, {}), Json::parse(R"({"metrics": {"total_time": [9]}})"));
  const std::string text = lines({record("a", "eager", 0, {1}), record("a", "fusee", 0, {1}), lone});
  const std::vector<bench::Record> records = bench::parse_results(text, "r").records;
  EXPECT_THAT(bench::compare(records, {}).left_out, ElementsAre("a, fusee, eval (no time)"));
  EXPECT_EQ(bench::find_regressions(records, {}, 5).compared, 0U);
}

}  // namespace
}  // namespace fusee::test
