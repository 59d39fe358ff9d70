#include "tune/store_admin.h"

#include <optional>
#include <tuple>

#include "support/files.h"
#include "tune/store_format.h"

namespace fusee::tune {
namespace {

namespace fs = std::filesystem;

constexpr double kPatienceSeconds = 10;

/// Runs `action`, and puts "cannot VERB FILE" before the message of an Error.
auto with_context(std::string_view verb, const fs::path& file, const auto& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail("cannot {} {}: {}", verb, file.string(), error.what());
  } catch (const fs::filesystem_error& error) {
    fail("cannot {} {}: {}", verb, file.string(), error.code().message());
  }
}

/// Opens and checks a store, and leaves it in a read transaction. Returns nothing for a file with no tables yet.
std::optional<Database> open_checked(const fs::path& file) {
  require(fs::is_regular_file(file), "{}", fs::exists(file) ? "it is not a file" : "there is no such file");
  Database database(file, Database::Mode::kExisting, kPatienceSeconds);
  if (!begin_reading(database)) return std::nullopt;
  Statement check = database.prepare("PRAGMA quick_check(1)");
  require(check.step() && check.text(0) == "ok", "it is damaged");
  return database;
}

std::optional<Database> open_store(const fs::path& folder) {
  return with_context("read", store_file(folder),
                      [&] { return fs::exists(store_file(folder)) ? open_checked(store_file(folder)) : std::nullopt; });
}

std::vector<Holding> holdings(Database& database) {
  std::map<std::tuple<std::string, std::string, int, std::string>, Holding> found;
  const auto count = [&](const Table& table, int64_t Holding::* field) {
    Statement rows = database.prepare(
        fmt::format("SELECT cpu, isa, threads, generator, count(*) FROM {} GROUP BY 1, 2, 3, 4", table.name));
    while (rows.step()) {
      const Platform p{rows.text(0), rows.text(1), static_cast<int>(rows.integer(2)), rows.text(3)};
      found.try_emplace({p.cpu, p.isa, p.threads, p.generator}, Holding{p}).first->second.*field = rows.integer(4);
    }
  };
  count(kKernels, &Holding::kernels);
  count(kTimings, &Holding::timings);
  count(kFusions, &Holding::fusions);
  count(kGraphs, &Holding::graphs);
  std::vector<Holding> list;
  for (auto& entry : found) list.push_back(std::move(entry.second));
  return list;
}

/// Copies every row, and commits.
std::vector<Holding> merge(std::optional<Database>& source, Database target) {
  begin_writing(target);
  for (size_t i = 0; source && i < kTables.size(); ++i) {
    Statement insert = target.prepare(kTables[i].upsert());
    for (Statement rows = source->prepare(kTables[i].select_all()); rows.step();) insert.bind_row(rows).step();
  }
  std::vector<Holding> copied = source ? holdings(*source) : std::vector<Holding>();
  target.execute("COMMIT");
  return copied;
}

void require_distinct(const fs::path& folder, const fs::path& file) {
  std::error_code ignored;
  require(!fs::equivalent(store_file(folder), file, ignored), "it is the store itself");
}

}  // namespace

std::vector<Holding> list_store(const fs::path& folder) {
  std::optional<Database> database = open_store(folder);
  return with_context("read", store_file(folder),
                      [&] { return database ? holdings(*database) : std::vector<Holding>(); });
}

void clear_store(const fs::path& folder) {
  with_context("clear", store_file(folder), [&] {
    fs::remove(damaged_file(folder));
    if (!fs::exists(store_file(folder))) return;
    try {
      // Other processes may have it open, so the file stays if it can.
      Database database = create_store(folder);
      begin_writing(database);
      for (const Table& table : kTables) database.execute(fmt::format("DELETE FROM {}", table.name));
      database.execute("COMMIT; VACUUM");
    } catch (const LockedDatabase&) {
      throw;
    } catch (const Error&) {
      fs::remove(store_file(folder));
      fs::remove(store_file(folder) += "-journal");
    }
  });
}

std::vector<Holding> export_store(const fs::path& folder, const fs::path& file) {
  std::optional<Database> source = open_store(folder);
  return with_context("export to", file, [&] {
    require_distinct(folder, file);
    if (fs::exists(file)) with_context("replace", "what is there", [&] { open_checked(file); });
    const TemporaryFolder scratch;
    const fs::path copy = scratch.path() / "export";
    std::vector<Holding> copied = merge(source, {copy, Database::Mode::kCreate, kPatienceSeconds});
    write_file(file, read_file(copy));
    return copied;
  });
}

std::vector<Holding> import_store(const fs::path& folder, const fs::path& file) {
  std::optional<Database> source = with_context("import", file, [&] {
    require_distinct(folder, file);
    std::optional<Database> database = open_checked(file);
    require(database.has_value(), "it is empty");
    return database;
  });
  return with_context(fmt::format("import {} into", file.string()), store_file(folder),
                      [&] { return merge(source, create_store(folder)); });
}

}  // namespace fusee::tune
