// The SQL tables of a store. An export has the same format. docs/reference/tuning.md describes them.
#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <string_view>

#include "tune/database.h"

namespace fusee::tune {

inline constexpr int kStoreVersion = 1;

struct Table {
  std::string_view name;
  /// The columns after those that every table starts with: cpu, isa, threads, generator and key.
  std::string_view columns;
  /// The SQL condition under which a new row replaces a row with the same key.
  std::string_view replaces;

  std::string select_all() const;
  /// Its parameters are cpu, isa, threads, generator and key.
  std::string select() const;
  /// Its parameters are all the columns.
  std::string upsert() const;
};

// Of two choices, the one that was made among more configs is kept. A different choice made at other sizes also
// replaces the stored one, which it has beaten at those sizes.
inline constexpr Table kKernels{"kernels", "chosen, work, tried",
                                "excluded.tried >= tried OR (excluded.work != work AND excluded.chosen != chosen)"};
inline constexpr Table kTimings{
    "timings", "config, work, state, seconds, error, rounds, registers, spills, code_bytes, compile_seconds", "true"};
inline constexpr Table kFusions{"fusions", "fused, separate_seconds, fused_seconds", "true"};
inline constexpr Table kGraphs{"graphs", "seconds_spent, complete",
                               "(excluded.complete, excluded.seconds_spent) > (complete, seconds_spent)"};
inline constexpr std::array kTables{kKernels, kTimings, kFusions, kGraphs};

std::filesystem::path store_file(const std::filesystem::path& folder);
/// Where a damaged store is put.
std::filesystem::path damaged_file(const std::filesystem::path& folder);

/// Starts a transaction that reads. Returns false for a database with nothing in it yet.
/// Throws DamagedDatabase for one that is no store, and Error for a newer version's.
bool begin_reading(Database& database);

/// Starts a transaction that writes, and makes the tables if need be. It throws as begin_reading does.
void begin_writing(Database& database);

/// Opens the store in `folder`, which is made if need be, for the user alone.
Database create_store(const std::filesystem::path& folder, double patience_seconds = 10);

}  // namespace fusee::tune
