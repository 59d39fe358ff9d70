// A thin wrapper of SQLite, with RAII ownership and exceptions for errors.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "support/error.h"

struct sqlite3;
struct sqlite3_stmt;

namespace fusee::tune {

class LockedDatabase : public Error {
 public:
  using Error::Error;
};

/// The file is no database, or a damaged one.
class DamagedDatabase : public Error {
 public:
  using Error::Error;
};

class Statement {
 public:
  /// Starts again, with these values for its parameters.
  Statement& bind(const auto&... values) {
    reset();
    [[maybe_unused]] int position = 0;
    (bind_at(++position, values), ...);
    return *this;
  }
  /// Starts again, with the columns of another statement's row for its parameters.
  Statement& bind_row(const Statement& source);

  /// Runs to the next row, and returns whether there is one.
  bool step();

  int64_t integer(int column) const;
  double real(int column) const;
  std::string text(int column) const;

 private:
  friend class Database;
  struct Finalise {
    void operator()(sqlite3_stmt* statement) const;
  };

  void reset();
  void bind_at(int position, std::string_view value);
  void bind_at(int position, double value);
  void bind_at(int position, int64_t value);
  void bind_at(int position, std::integral auto value) { bind_at(position, static_cast<int64_t>(value)); }

  std::unique_ptr<sqlite3_stmt, Finalise> statement_;
};

/// A connection. Closing it rolls back what was not committed.
class Database {
 public:
  enum class Mode : uint8_t {
    kExisting,  ///< Writable if permissions allow, which rolling back a killed writer needs.
    kCreate,
  };

  /// A statement that finds the file locked waits for up to `patience_seconds`.
  Database(const std::string& path, Mode mode, double patience_seconds);

  void execute(const std::string& sql);
  Statement prepare(const std::string& sql);
  /// The first column of the first row.
  int64_t integer(const std::string& sql);

 private:
  struct Close {
    void operator()(sqlite3* connection) const;
  };

  std::unique_ptr<sqlite3, Close> connection_;
};

}  // namespace fusee::tune
