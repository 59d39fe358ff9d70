#include "support/trace_file.h"
#include "testing/graphs.h"
#include "testing/scratch_folder.h"
#include "tools/trace/reader.h"

namespace fusee::trace {
namespace {

TEST(TraceFile, IsWholeAfterEachWriteAndKeepsNamesAsText) {
  const test::ScratchFolder folder;
  const std::string path = folder / "t.json";
  write_file(path, std::string(1000, 'x'));
  start_file(path);
  append_to_file(path, std::vector{Event{.name = "a\"]}\n", .start_ns = 1'002'003, .duration_ns = 50}});
  EXPECT_FALSE(read_trace(read_file(path)).cut_short);
  append_to_file(path, std::vector{Event{.name = "\xff", .detail = "\\", .start_ns = 2'000'000}});

  const Recording recording = read_trace(read_file(path));
  ASSERT_EQ(recording.spans.size(), 2);
  EXPECT_EQ(recording.spans[0].name, "a\"]}\n");
  EXPECT_DOUBLE_EQ(recording.spans[0].start, 1002.003);
  EXPECT_DOUBLE_EQ(recording.spans[0].end, 1002.053);
  EXPECT_EQ(recording.spans[1].name, "\xef\xbf\xbd");
}

TEST(TraceFile, StartsAgainIfItWasRemovedAndNamesAPathThatCannotBeWritten) {
  const test::ScratchFolder folder;
  append_to_file(folder / "t.json", std::vector{Event{.name = "a"}});
  EXPECT_EQ(read_trace(read_file(folder / "t.json")).spans.size(), 1);
  EXPECT_THAT([&] { start_file(folder / "none/t.json"); }, test::throws("none/t.json: No such file"));
}

}  // namespace
}  // namespace fusee::trace
