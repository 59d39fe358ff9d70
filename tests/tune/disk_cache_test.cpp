#include "tune/disk_cache.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <array>
#include <thread>

#include "support/files.h"

namespace fusee::tune {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kLimit = int64_t{64} * 4096;

class DiskCacheTest : public testing::Test {
 protected:
  fs::path file_of(Key key) const { return DiskCache::folder_in(folder_.path()) / fmt::format("{:016x}", key); }

  TemporaryFolder folder_;
  DiskCache cache_{folder_.path(), kLimit, "salt"};
};

TEST_F(DiskCacheTest, KeysDependOnTheSalt) {
  EXPECT_NE(cache_.key_of("a"), cache_.key_of("b"));
  EXPECT_NE(cache_.key_of("a"), DiskCache(folder_.path(), kLimit, "other").key_of("a"));
}

TEST_F(DiskCacheTest, AnyDamageIsAMiss) {
  cache_.save(1, "payload");
  const std::string whole = read_file(file_of(1));
  for (size_t i = 0; i < whole.size(); ++i) {
    write_file(file_of(1), whole.substr(0, i));
    EXPECT_EQ(cache_.load(1), std::nullopt) << "cut at " << i;
    std::string changed = whole;
    changed[i] = static_cast<char>(changed[i] ^ 1);
    write_file(file_of(1), changed);
    EXPECT_EQ(cache_.load(1), std::nullopt) << "changed at " << i;
  }
  cache_.save(1, "payload");
  EXPECT_EQ(cache_.load(1), "payload");
  fs::rename(file_of(1), file_of(2));
  EXPECT_EQ(cache_.load(2), std::nullopt);
}

TEST_F(DiskCacheTest, IsPrivateAndTrustsOnlyPrivateFiles) {
  cache_.save(1, "payload");
  EXPECT_EQ(fs::status(file_of(1).parent_path()).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(file_of(1)).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  fs::permissions(file_of(1), fs::perms::others_write, fs::perm_options::add);
  EXPECT_EQ(cache_.load(1), std::nullopt);
}

TEST_F(DiskCacheTest, AFolderThatCannotBeMadeKeepsNothing) {
  write_file(folder_.path() / "file", "");
  const DiskCache cache(folder_.path() / "file" / "below", kLimit, "salt");
  cache.save(1, "payload");
  EXPECT_EQ(cache.load(1), std::nullopt);
}

TEST_F(DiskCacheTest, StaysWithinItsLimitAndKeepsWhatIsUsed) {
  const auto now = fs::file_time_type::clock::now();
  for (Key key = 0; key < 200; ++key) {
    cache_.save(key, std::string(5000, 'x'));
    fs::last_write_time(file_of(key), now - std::chrono::minutes(300 - key));
    ASSERT_TRUE(cache_.load(0).has_value());
    ASSERT_LE(DiskCache::contents(folder_.path()).bytes, kLimit);
    if (key == 100) fs::remove(file_of(0).parent_path() / "tally");
  }
  EXPECT_EQ(cache_.load(1), std::nullopt);
  EXPECT_TRUE(cache_.load(199).has_value());
}

TEST_F(DiskCacheTest, ARaceGivesAWholeEntryOrNone) {
  const std::array<std::string, 2> values{std::string(50000, 'a'), std::string(70000, 'b')};
  const auto work = [&](size_t which) {
    for (Key round = 0; round < 100; ++round) {
      cache_.save(round % 7, values[which]);
      const std::string found = cache_.load(round % 7).value_or(values[0]);
      EXPECT_TRUE(found == values[0] || found == values[1]);
    }
  };
  const std::jthread other(work, 1);
  work(0);
}

TEST_F(DiskCacheTest, ClearLeavesOtherFiles) {
  cache_.save(1, "payload");
  const fs::path notes = file_of(1).parent_path() / "notes.txt";
  write_file(notes, "mine");
  DiskCache::clear(folder_.path());
  EXPECT_EQ(DiskCache::contents(folder_.path()).entries, 0);
  EXPECT_EQ(read_file(notes), "mine");
}

}  // namespace
}  // namespace fusee::tune
