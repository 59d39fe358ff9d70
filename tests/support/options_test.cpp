#include "support/options.h"

#include <cstdlib>

#include "testing/graphs.h"

namespace fusee::test {
namespace {

// NOLINTBEGIN(concurrency-mt-unsafe)
class OptionsTest : public ::testing::Test {
 protected:
  void SetUp() override {
    for (const char* name : {"FUSEE_FREEZE", "FUSEE_FALLBACK", "FUSEE_THREADS", "FUSEE_ISA", "FUSEE_DUMP",
                             "FUSEE_EFFORT", "FUSEE_TUNE_SECONDS", "FUSEE_CACHE_DIR"})
      unsetenv(name);
  }
  void TearDown() override { SetUp(); }
  static void set_variable(const char* name, const char* value) { setenv(name, value, 1); }
};
// NOLINTEND(concurrency-mt-unsafe)

TEST_F(OptionsTest, LeavesTheDefaultsToTheCaller) {
  const Options options = parse_options({});
  EXPECT_FALSE(options.freeze || options.threads || options.isa);
  EXPECT_EQ(options.fallback, Fallback::kAllow);
  EXPECT_EQ(options.dump, "");
}

TEST_F(OptionsTest, ReadsEachOption) {
  const Options options =
      parse_options({{"freeze", "True"}, {"fallback", "error"}, {"threads", "5"}, {"isa", "AVX2"}, {"dump", "Out"}});
  EXPECT_EQ(options.freeze, true);
  EXPECT_EQ(options.fallback, Fallback::kError);
  EXPECT_EQ(options.threads, 5);
  EXPECT_EQ(options.isa, Isa::kAvx2);
  EXPECT_EQ(options.dump, "Out");
  for (const char* word : {"off", "False", "no", "0"}) EXPECT_EQ(parse_options({{"freeze", word}}).freeze, false);
  for (const Isa isa : kIsas) {
    EXPECT_EQ(parse_options({{"isa", std::string(to_string(isa))}}).isa, isa);
  }
}

TEST_F(OptionsTest, ReadsTheTuningOptions) {
  EXPECT_EQ(parse_options({}).effort, Effort::kDefault);
  set_variable("FUSEE_TUNE_SECONDS", "2.5");
  const Options options = parse_options({{"effort", "max"}, {"cache_dir", "Here"}});
  EXPECT_EQ(std::tie(options.effort, options.tune_seconds, options.cache_dir), std::tuple(Effort::kMax, 2.5, "Here"));
  for (const char* seconds : {"-1", "nan", "inf", "2,5", "5s", ""}) {
    EXPECT_THAT([=] { parse_options({{"tune_seconds", seconds}}); }, throws("its values are 0 to 86400")) << seconds;
  }
}

TEST_F(OptionsTest, WhatIsGivenOverridesTheEnvironment) {
  set_variable("FUSEE_THREADS", "3");
  set_variable("FUSEE_FREEZE", "on");
  set_variable("FUSEE_ISA", "");
  const Options options = parse_options({{"freeze", "off"}});
  EXPECT_EQ(options.threads, 3);
  EXPECT_EQ(options.freeze, false);
  EXPECT_FALSE(options.isa);
}

TEST_F(OptionsTest, AMistakeListsWhatIsValid) {
  const auto parse = [](const char* name, const char* value) { return [=] { parse_options({{name, value}}); }; };
  EXPECT_THAT(parse("frieze", "on"),
              throws("no option 'frieze'; the options are freeze, fallback, threads, isa, dump"));
  EXPECT_THAT(parse("isa", "sse"), throws("isa cannot be 'sse'; its values are avx512-bf16, avx512-vnni, avx512, "
                                          "avx2-vnni, avx2, neon-i8mm, neon-dot, neon, baseline"));
  for (const char* count : {"0", "-1", "1025", "2.5", "", "many", "99999999999"}) {
    EXPECT_THAT(parse("threads", count), throws("its values are 1 to 1024")) << count;
  }
  set_variable("FUSEE_FALLBACK", "never");
  EXPECT_THAT(parse("freeze", "on"), throws("FUSEE_FALLBACK cannot be 'never'"));
}

}  // namespace
}  // namespace fusee::test
