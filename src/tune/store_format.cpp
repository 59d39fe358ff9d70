#include "tune/store_format.h"

#include <sys/stat.h>

namespace fusee::tune {
namespace {

constexpr int kApplicationId = 0x46555345;  // "FUSE"
constexpr std::string_view kKeyColumns = "cpu, isa, threads, generator, key";

constexpr std::string_view kSchema = R"(
CREATE TABLE kernels({0}, chosen TEXT NOT NULL, work INTEGER NOT NULL, tried INTEGER NOT NULL,
  PRIMARY KEY({1})) STRICT, WITHOUT ROWID;
CREATE TABLE timings({0}, config TEXT NOT NULL, work INTEGER NOT NULL,
  state INTEGER NOT NULL CHECK(state BETWEEN 0 AND 2), seconds REAL NOT NULL CHECK(seconds BETWEEN 0 AND 1e6),
  error REAL NOT NULL CHECK(error BETWEEN 0 AND 1e6), rounds INTEGER NOT NULL, registers INTEGER NOT NULL,
  spills INTEGER NOT NULL, code_bytes INTEGER NOT NULL, compile_seconds REAL NOT NULL,
  PRIMARY KEY({1}, config, work)) STRICT, WITHOUT ROWID;
CREATE TABLE fusions({0}, fused INTEGER NOT NULL,
  separate_seconds REAL NOT NULL CHECK(separate_seconds > 0 AND separate_seconds < 1e6),
  fused_seconds REAL NOT NULL CHECK(fused_seconds > 0 AND fused_seconds < 1e6),
  PRIMARY KEY({1})) STRICT, WITHOUT ROWID;
CREATE TABLE graphs({0}, seconds_spent REAL NOT NULL CHECK(seconds_spent >= 0), complete INTEGER NOT NULL,
  PRIMARY KEY({1})) STRICT, WITHOUT ROWID;
PRAGMA application_id = {2};
PRAGMA user_version = {3};)";

bool has_tables(Database& database) {
  const int64_t application = database.integer("PRAGMA application_id");
  if (application == 0 && database.integer("SELECT count(*) FROM sqlite_master") == 0) return false;
  require<DamagedDatabase>(application == kApplicationId, "it holds no tuning results of Fusee's");
  const int64_t version = database.integer("PRAGMA user_version");
  require<DamagedDatabase>(version >= 1, "it has no format version");
  require(version <= kStoreVersion, "its format is version {}, and this Fusee reads up to version {}", version,
          kStoreVersion);
  return true;
}

}  // namespace

std::string Table::select_all() const { return fmt::format("SELECT {}, {} FROM {}", kKeyColumns, columns, name); }

std::string Table::select() const {
  return fmt::format("SELECT {} FROM {} WHERE ({}) = (?, ?, ?, ?, ?)", columns, name, kKeyColumns);
}

std::string Table::upsert() const {
  std::string marks = "?, ?, ?, ?, ?, ?";
  std::string values = "excluded.";
  for (const char c : columns) {
    values += c;
    if (c == ' ') values += "excluded.";
    if (c == ',') marks += ", ?";
  }
  return fmt::format("INSERT INTO {0}({1}, {2}) VALUES({3}) ON CONFLICT DO UPDATE SET ({2}) = ({4}) WHERE {5}", name,
                     kKeyColumns, columns, marks, values, replaces);
}

std::filesystem::path store_file(const std::filesystem::path& folder) { return folder / "tuning.db"; }
std::filesystem::path damaged_file(const std::filesystem::path& folder) { return folder / "tuning.db.damaged"; }

bool begin_reading(Database& database) {
  database.execute("BEGIN");
  return has_tables(database);
}

void begin_writing(Database& database) {
  database.execute("BEGIN IMMEDIATE");
  if (has_tables(database)) return;
  constexpr std::string_view kKeyTypes =
      "cpu TEXT NOT NULL, isa TEXT NOT NULL, threads INTEGER NOT NULL, generator TEXT NOT NULL, key INTEGER NOT NULL";
  database.execute(fmt::format(kSchema, kKeyTypes, kKeyColumns, kApplicationId, kStoreVersion));
}

Database create_store(const std::filesystem::path& folder, double patience_seconds) {
  std::error_code problem;
  if (std::filesystem::create_directories(folder, problem)) chmod(folder.c_str(), S_IRWXU);
  require(!problem, "cannot make its folder: {}", problem.message());
  return {store_file(folder), Database::Mode::kCreate, patience_seconds};
}

}  // namespace fusee::tune
