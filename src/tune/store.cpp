#include "tune/store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <utility>

#include "support/trace.h"
#include "tune/store_format.h"

namespace fusee::tune {
namespace {

namespace fs = std::filesystem;

constexpr double kReadingSeconds = 2;
constexpr double kWritingSeconds = 10;

/// Whether the last wait for a lock timed out. The lock's holder may be stopped, so later waits are short.
std::atomic<bool> stalled = false;

double patience(double seconds) { return stalled ? 0.01 : seconds; }

void note(const Error& error) { stalled = dynamic_cast<const LockedDatabase*>(&error) != nullptr; }

/// A lock on the store's folder. Writers take it shared. Replacing a damaged file takes it exclusively, since a writer
/// may already be writing to the replacement.
class FolderLock {
 public:
  FolderLock(const fs::path& folder, int operation) : descriptor_(open(folder.c_str(), O_RDONLY | O_CLOEXEC)) {
    constexpr int kAttempts = 1000;
    constexpr int kPauseMicroseconds = 5000;
    for (int attempt = 0; attempt < kAttempts && descriptor_ >= 0; ++attempt) {
      if (flock(descriptor_, operation | LOCK_NB) == 0 || errno != EWOULDBLOCK) break;
      usleep(kPauseMicroseconds);
    }
  }
  ~FolderLock() {
    if (descriptor_ < 0) return;
    flock(descriptor_, LOCK_UN);  // A forked child may hold the descriptor too.
    close(descriptor_);
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

 private:
  int descriptor_;
};

bool is_damaged(const fs::path& folder) {
  try {
    Database database = create_store(folder);
    if (!begin_reading(database)) return false;
    for (const Table& table : kTables) database.prepare(table.upsert());
    Statement check = database.prepare("PRAGMA integrity_check(1)");
    return !check.step() || check.text(0) != "ok";
  } catch (const DamagedDatabase&) {
    return true;
  }
}

/// Copies the rows that can still be read.
void salvage(const fs::path& damaged, Database& target) {
  for (const Table& table : kTables) {
    try {
      Database source(damaged, Database::Mode::kExisting, 0);
      source.execute("PRAGMA writable_schema = ON");  // Without it, a file that was cut short does not open.
      if (!begin_reading(source)) return;
      Statement insert = target.prepare(table.upsert());
      for (Statement rows = source.prepare(table.select_all()); rows.step();) insert.bind_row(rows).step();
    } catch (const Error&) {
      // The table of graphs comes last, and is skipped: a graph must not count as settled once some of its results are
      // lost.
      if (table.name != kTimings.name) return;
    }
  }
}

void replace_if_damaged(const fs::path& folder) {
  const FolderLock lock(folder, LOCK_EX);
  if (!is_damaged(folder)) return;
  std::error_code problem;
  fs::rename(store_file(folder), damaged_file(folder), problem);
  require(!problem, "it is damaged, and cannot be moved aside: {}", problem.message());
  Database database = create_store(folder);
  begin_writing(database);
  salvage(damaged_file(folder), database);
  database.execute("COMMIT");
}

Timing read_timing(const Statement& row) {
  return {.config = row.text(0),
          .state = static_cast<Timing::State>(std::clamp<int64_t>(row.integer(2), 0, 2)),
          .seconds = row.real(3),
          .error = row.real(4),
          .rounds = static_cast<int>(row.integer(5)),
          .registers = static_cast<int>(row.integer(6)),
          .spills = static_cast<int>(row.integer(7)),
          .code_bytes = row.integer(8),
          .compile_seconds = row.real(9),
          .work = row.integer(1)};
}

Records read(Database& database, const Platform& platform, std::span<const Key> keys) {
  Records records;
  if (!begin_reading(database)) return records;
  Statement kernels = database.prepare(kKernels.select());
  Statement timings = database.prepare(kTimings.select());
  Statement fusions = database.prepare(kFusions.select());
  Statement graphs = database.prepare(kGraphs.select());
  for (const Key key : keys) {
    const auto find = [&](Statement& query) {
      return query.bind(platform.cpu, platform.isa, platform.threads, platform.generator, key).step();
    };
    if (find(kernels)) {
      KernelRecord& record = records.kernels[key] = {kernels.text(0), kernels.integer(1)};
      for (bool more = find(timings); more; more = timings.step()) record.timings.push_back(read_timing(timings));
    } else if (find(fusions)) {
      records.fusions[key] = {fusions.integer(0) != 0, fusions.real(1), fusions.real(2)};
    } else if (find(graphs)) {
      records.graphs[key] = {graphs.real(0), graphs.integer(1) != 0};
    }
  }
  return records;
}

}  // namespace

fs::path cache_folder(const std::string& given) {
  std::error_code ignored;
  if (!given.empty()) return fs::absolute(given, ignored);
  // NOLINTBEGIN(concurrency-mt-unsafe)
  if (const char* cache = std::getenv("XDG_CACHE_HOME"); cache && *cache == '/') return fs::path(cache) / "fusee";
  if (const char* home = std::getenv("HOME"); home && *home == '/') return fs::path(home) / ".cache/fusee";
  // NOLINTEND(concurrency-mt-unsafe)
  return {};
}

Records Store::load(std::span<const Key> keys) {
  std::error_code ignored;
  if (folder_.empty() || keys.empty()) return {};
  trace::Span span("load tuning results");
  span.describe("{} keys: 0 cache hits", keys.size());
  if (!fs::exists(store_file(folder_), ignored)) return {};
  try {
    Database database(store_file(folder_), Database::Mode::kExisting, patience(kReadingSeconds));
    Records records = read(database, platform_, keys);
    span.describe("{} keys: {} cache hits", keys.size(), records.size());
    return records;
  } catch (const Error& error) {
    note(error);
    damaged_ = damaged_ || dynamic_cast<const DamagedDatabase*>(&error) != nullptr;
    problem_ = fmt::format("cannot read tuning results from {}: {}", store_file(folder_).string(), error.what());
    return {};
  }
}

bool Store::save(const Records& records) {
  if (folder_.empty() || records.empty()) return true;
  trace::Span span("save tuning results");
  span.describe("{} records", records.size());
  try {
    if (!std::exchange(damaged_, false)) {
      try {
        write(records);
        return true;
      } catch (const DamagedDatabase&) {  // NOLINT(bugprone-empty-catch): it is replaced below.
      }
    }
    replace_if_damaged(folder_);
    write(records);
    problem_ = fmt::format("the tuning results were damaged; what could be read is kept, and the old file is {}",
                           damaged_file(folder_).string());
    return true;
  } catch (const Error& error) {
    note(error);
    problem_ = fmt::format("cannot save tuning results in {}: {}", store_file(folder_).string(), error.what());
    return false;
  }
}

void Store::write(const Records& records) const {
  trace::Span step("open the store");
  const FolderLock lock(folder_, LOCK_SH);
  Database database = create_store(folder_, patience(kWritingSeconds));
  step.next("write records");
  begin_writing(database);
  const auto put = [&](Statement& upsert, Key key, const auto&... values) {
    upsert.bind(platform_.cpu, platform_.isa, platform_.threads, platform_.generator, key, values...).step();
  };
  Statement kernels = database.prepare(kKernels.upsert());
  Statement timings = database.prepare(kTimings.upsert());
  Statement fusions = database.prepare(kFusions.upsert());
  Statement graphs = database.prepare(kGraphs.upsert());
  for (const auto& [key, record] : records.kernels) {
    put(kernels, key, record.chosen, record.work, record.timings.size());
    for (const Timing& t : record.timings) {
      put(timings, key, t.config, t.work, static_cast<int>(t.state), t.seconds, t.error, t.rounds, t.registers,
          t.spills, t.code_bytes, t.compile_seconds);
    }
  }
  for (const auto& [key, r] : records.fusions) put(fusions, key, r.fused, r.separate_seconds, r.fused_seconds);
  for (const auto& [key, record] : records.graphs) put(graphs, key, record.seconds_spent, record.complete);
  step.next("commit");
  database.execute("COMMIT");
  stalled = false;
}

}  // namespace fusee::tune
