#include "tune/store.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <numeric>

#include "testing/graphs.h"
#include "testing/scratch_folder.h"
#include "tune/store_admin.h"
#include "tune/store_format.h"

namespace fusee::tune {
namespace {

namespace fs = std::filesystem;
using test::throws;
using ::testing::HasSubstr;

Platform platform() { return {"a 'CPU'; --", "avx2", 2, "g1"}; }

/// `count` kernels with keys from `first` on, each with three timings.
Records kernels(Key first, int count = 1) {
  Records records;
  for (Key key = first; key < first + count; ++key) {
    records.kernels[key] = {"b", 100, {{.config = "a", .seconds = 2}, {.config = "b", .seconds = 1}, {.config = "c"}}};
  }
  return records;
}

/// Runs `body` in a child, whose exit code tells whether it returned true.
pid_t spawn(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child == 0) _exit(body() ? 0 : 1);
  return child;
}

bool succeeds(pid_t child) {
  int status = 0;
  return waitpid(child, &status, 0) == child && status == 0;
}

class StoreTest : public ::testing::Test {
 protected:
  Store store() const { return {folder_, platform()}; }

  /// Of the kernels that are there with all their timings.
  int count(Key first, int keys) const {
    std::vector<Key> wanted(keys);
    std::iota(wanted.begin(), wanted.end(), first);
    const Records records = store().load(wanted);
    for (const auto& [key, record] : records.kernels) EXPECT_EQ(record.timings.size(), 3) << key;
    return static_cast<int>(records.kernels.size());
  }

  void execute(const std::string& sql) const { Database(file_, Database::Mode::kExisting, 0).execute(sql); }

  test::ScratchFolder scratch_;
  fs::path folder_ = scratch_ / "deep/cache?mode=ro";
  fs::path file_ = store_file(folder_);
};

TEST_F(StoreTest, KeepsEveryField) {
  constexpr Key kLarge = ~Key{0};
  Records saved{.fusions = {{2, {true, 0.5, 0.25}}}, .graphs = {{3, {1.5, true}}}};
  saved.kernels[kLarge] = {"x=1", 77, {{"x=1", Timing::State::kOpen, 1e-6, 1e-8, 9, 29, 3, 4096, 0.01, 77}}};
  ASSERT_TRUE(store().save(saved));

  const Records loaded = store().load(std::vector<Key>{kLarge, 2, 3, 4});
  const KernelRecord& kernel = loaded.kernels.at(kLarge);
  const Timing& t = kernel.timings.at(0);
  EXPECT_EQ(std::tie(kernel.chosen, kernel.work, t.config, t.state),
            std::tuple("x=1", 77, "x=1", Timing::State::kOpen));
  EXPECT_EQ(std::tie(t.seconds, t.error, t.rounds, t.registers, t.spills, t.code_bytes, t.compile_seconds),
            std::tuple(1e-6, 1e-8, 9, 29, 3, 4096, 0.01));
  const FusionRecord& fusion = loaded.fusions.at(2);
  EXPECT_EQ(std::tie(fusion.fused, fusion.separate_seconds, fusion.fused_seconds), std::tuple(true, 0.5, 0.25));
  EXPECT_EQ(std::tie(loaded.graphs.at(3).seconds_spent, loaded.graphs.at(3).complete), std::tuple(1.5, true));
}

TEST_F(StoreTest, ReadingMakesNothing) {
  EXPECT_EQ(count(0, 1), 0);
  EXPECT_TRUE(list_store(folder_).empty());
  EXPECT_FALSE(fs::exists(folder_));
}

TEST_F(StoreTest, ResultsHoldForOnePlatform) {
  store().save(kernels(0));
  std::vector<Platform> others(4, platform());
  others[0].cpu = others[1].isa = others[2].generator = "other";
  others[3].threads = 3;
  for (const Platform& other : others) EXPECT_TRUE(Store(folder_, other).load(std::vector<Key>{0}).empty());
}

TEST_F(StoreTest, AShortSearchDoesNotReplaceALongOne) {
  Records thorough = kernels(0);
  thorough.graphs[1] = {60};
  store().save(thorough);
  store().save({.kernels = {{0, {"d", 100, {{.config = "d"}}}}}, .graphs = {{1, {0.5}}}});
  const Records loaded = store().load(std::vector<Key>{0, 1});
  EXPECT_EQ(loaded.kernels.at(0).chosen, "b");
  EXPECT_EQ(loaded.kernels.at(0).timings.size(), 4);
  EXPECT_EQ(loaded.graphs.at(1).seconds_spent, 60);
}

TEST_F(StoreTest, TimingsAtOtherSizesAreKeptBeside) {
  store().save(kernels(0));
  store().save({.kernels = {{0, {"b", 130, {{.config = "b", .work = 130}}}}}});
  EXPECT_EQ(store().load(std::vector<Key>{0}).kernels.at(0).timings.size(), 4);
}

TEST_F(StoreTest, ALockedStoreIsReportedAndWorksAgainAfterwards) {
  store().save(kernels(0));
  {
    Database holder = create_store(folder_);
    holder.execute("BEGIN EXCLUSIVE");
    Store waiting = store();
    EXPECT_TRUE(waiting.load(std::vector<Key>{0}).empty());
    EXPECT_FALSE(waiting.save(kernels(1)));
    EXPECT_THAT(waiting.problem(), HasSubstr("locked"));
  }
  EXPECT_TRUE(store().save(kernels(1)));
  EXPECT_EQ(count(0, 2), 2);
}

TEST_F(StoreTest, EightProcessesLoseNothingEvenFromADamagedStart) {
  for (const bool damaged : {false, true}) {
    if (damaged) std::ofstream(file_) << std::string(5000, 'x');
    std::vector<pid_t> children;
    for (int process = 0; process < 8; ++process) {
      children.push_back(spawn([&] {
        for (Key key = 10 * process; key < 10 * process + 10; ++key) {
          if (!store().save(kernels(key))) return false;
          store().load(std::vector<Key>{key, 0});
        }
        return true;
      }));
    }
    for (const pid_t child : children) EXPECT_TRUE(succeeds(child));
    EXPECT_EQ(count(0, 80), 80);
  }
}

TEST_F(StoreTest, AWriterThatIsKilledLeavesWhatWasCommitted) {
  store().save(kernels(0, 50));
  const auto size = fs::file_size(file_);
  const pid_t child = spawn([&] {
    Database database = create_store(folder_);
    database.execute("PRAGMA cache_size = 1");  // So that the file itself changes before the commit.
    begin_writing(database);
    database.execute("DELETE FROM kernels; UPDATE timings SET config = config || hex(zeroblob(2000))");
    return raise(SIGKILL) == 0;
  });
  EXPECT_FALSE(succeeds(child));
  ASSERT_GT(fs::file_size(file_), size);
  EXPECT_EQ(count(0, 50), 50);
  EXPECT_TRUE(store().save(kernels(50)));
}

TEST_F(StoreTest, KillsAtAnyMomentLeaveWholeTransactions) {
  constexpr int kBatch = 20;
  for (int attempt = 0; attempt < 12; ++attempt) {
    const Key first = 100'000 * attempt;
    ASSERT_TRUE(store().save(kernels(first, kBatch)));
    const pid_t child = spawn([&] {
      for (Key key = first + kBatch; key < first + 100 * kBatch; key += kBatch) store().save(kernels(key, kBatch));
      return true;
    });
    usleep(700 * attempt);
    kill(child, SIGKILL);
    succeeds(child);
    const int kept = count(first, 100 * kBatch);
    EXPECT_TRUE(kept >= kBatch && kept % kBatch == 0) << kept;
  }
  EXPECT_FALSE(fs::exists(damaged_file(folder_)));
}

TEST_F(StoreTest, ADamagedFileIsKeptAsideAndWhatCanBeReadIsSaved) {
  store().save(kernels(0, 300));
  fs::resize_file(file_, fs::file_size(file_) - 4096);
  Store first = store();
  EXPECT_TRUE(first.load(std::vector<Key>{0}).empty());
  EXPECT_THAT(first.problem(), HasSubstr("malformed"));
  EXPECT_TRUE(first.save(kernels(1000)));
  EXPECT_THAT(first.problem(), HasSubstr(damaged_file(folder_).string()));
  EXPECT_TRUE(fs::exists(damaged_file(folder_)));
  EXPECT_EQ(count(1000, 1), 1);
  EXPECT_EQ(count(0, 100), 100);
}

TEST_F(StoreTest, NoDamageThrows) {
  store().save(kernels(0, 40));
  fs::copy_file(file_, scratch_ / "whole");
  for (uintmax_t offset = 0; offset < fs::file_size(scratch_ / "whole"); offset += offset < 128 ? 8 : 1013) {
    fs::copy_file(scratch_ / "whole", file_, fs::copy_options::overwrite_existing);
    (std::fstream(file_, std::ios::in | std::ios::out).seekp(static_cast<int64_t>(offset))) << "\xff\x01\xfe\x02";
    Store damaged = store();
    EXPECT_NO_THROW(damaged.load(std::vector<Key>{0, 20, 39}));
    EXPECT_TRUE(damaged.save(kernels(1000)) || !damaged.problem().empty()) << offset;
  }
}

TEST_F(StoreTest, AReadOnlyStoreIsStillRead) {
  store().save(kernels(0));
  for (const fs::path& path : {fs::path(scratch_ / ""), folder_.parent_path(), folder_, file_}) {
    fs::permissions(path, static_cast<fs::perms>(0555));
  }
  EXPECT_TRUE(succeeds(spawn([&] {
    constexpr uid_t kNobody = 65534;  // Root may write anything.
    Store limited = store();
    return (geteuid() != 0 || setuid(kNobody) == 0) && !limited.save(kernels(1)) &&
           limited.problem().find("readonly") != std::string::npos && count(0, 2) == 1;
  })));
  for (const fs::path& path : {fs::path(scratch_ / ""), folder_.parent_path(), folder_}) {
    fs::permissions(path, fs::perms::owner_all);
  }
}

TEST_F(StoreTest, AFullDiskKeepsWhatWasThere) {
  store().save(kernels(0, 10));
  EXPECT_TRUE(succeeds(spawn([&] {
    std::signal(SIGXFSZ, SIG_IGN);
    const rlimit limit{fs::file_size(file_), RLIM_INFINITY};
    return setrlimit(RLIMIT_FSIZE, &limit) == 0 && !store().save(kernels(10, 500));
  })));
  EXPECT_EQ(count(0, 510), 10);
  EXPECT_FALSE(fs::exists(damaged_file(folder_)));
}

TEST_F(StoreTest, ANewerVersionIsLeftAlone) {
  store().save(kernels(0));
  execute("PRAGMA user_version = 99");
  Store older = store();
  EXPECT_FALSE(older.save(kernels(1)));
  EXPECT_THAT(older.problem(), HasSubstr("its format is version 99"));
  execute("PRAGMA user_version = 1");
  EXPECT_EQ(count(0, 2), 1);
}

TEST_F(StoreTest, AnExportAddsToAnotherStore) {
  const fs::path other = scratch_ / "other";
  Store(other, platform()).save(kernels(0, 2));
  store().save(kernels(1, 2));
  for (int twice = 0; twice < 2; ++twice) {
    EXPECT_EQ(export_store(other, scratch_ / "fleet").at(0).timings, 6);
    EXPECT_EQ(import_store(folder_, scratch_ / "fleet").at(0).platform.cpu, platform().cpu);
    EXPECT_EQ(count(0, 3), 3);
  }
  std::ofstream(folder_ / "notes") << "mine";
  clear_store(folder_);
  EXPECT_TRUE(list_store(folder_).empty());
  EXPECT_TRUE(fs::exists(folder_ / "notes"));
}

TEST_F(StoreTest, BadFilesAreRefusedAndNothingIsLost) {
  store().save(kernels(0));
  std::ofstream(scratch_ / "text") << "hello";
  std::ofstream(scratch_ / "empty").flush();
  Database(scratch_ / "foreign", Database::Mode::kCreate, 0).execute("CREATE TABLE t(x)");
  const auto import = [&](const std::string& name) { return [this, name] { import_store(folder_, scratch_ / name); }; };
  EXPECT_THAT(import("text"), throws("text: file is not a database"));
  EXPECT_THAT(import("empty"), throws("it is empty"));
  EXPECT_THAT(import("foreign"), throws("no tuning results"));
  EXPECT_THAT(import("missing"), throws("there is no such file"));
  EXPECT_THAT(import("deep"), throws("it is not a file"));
  EXPECT_THAT([&] { export_store(folder_, scratch_ / "text"); }, throws("cannot replace"));
  EXPECT_THAT([&] { export_store(folder_, file_); }, throws("it is the store itself"));
  EXPECT_EQ(fs::file_size(scratch_ / "text"), 5);

  Store(scratch_ / "other", platform()).save(kernels(1));
  Database(scratch_ / "other/tuning.db", Database::Mode::kExisting, 0)
      .execute("PRAGMA ignore_check_constraints = ON; UPDATE timings SET seconds = -1");
  EXPECT_THAT(import("other/tuning.db"), throws("cannot import"));
  EXPECT_EQ(count(0, 2), 1);
}

}  // namespace
}  // namespace fusee::tune
