#include "tune/database.h"

#include <sqlite3.h>

#include <filesystem>

namespace fusee::tune {
namespace {

void check(sqlite3* connection, int code) {
  if (code == SQLITE_OK || code == SQLITE_ROW || code == SQLITE_DONE) return;
  const char* message = connection ? sqlite3_errmsg(connection) : sqlite3_errstr(code);
  // Our statements are fixed, so a plain error means that the tables are not as we made them.
  if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR) throw DamagedDatabase(message);
  if (code == SQLITE_BUSY) throw LockedDatabase(message);
  throw Error(message);
}

void check(sqlite3_stmt* statement, int code) { check(sqlite3_db_handle(statement), code); }

}  // namespace

void Statement::Finalise::operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }

void Statement::reset() { sqlite3_reset(statement_.get()); }

void Statement::bind_at(int position, std::string_view value) {
  check(statement_.get(),
        sqlite3_bind_text64(statement_.get(), position, value.data(), value.size(), SQLITE_TRANSIENT, SQLITE_UTF8));
}

void Statement::bind_at(int position, double value) {
  check(statement_.get(), sqlite3_bind_double(statement_.get(), position, value));
}

void Statement::bind_at(int position, int64_t value) {
  check(statement_.get(), sqlite3_bind_int64(statement_.get(), position, value));
}

Statement& Statement::bind_row(const Statement& source) {
  reset();
  for (int column = 0; column < sqlite3_column_count(source.statement_.get()); ++column) {
    check(statement_.get(),
          sqlite3_bind_value(statement_.get(), column + 1, sqlite3_column_value(source.statement_.get(), column)));
  }
  return *this;
}

bool Statement::step() {
  const int code = sqlite3_step(statement_.get());
  check(statement_.get(), code);
  return code == SQLITE_ROW;
}

int64_t Statement::integer(int column) const { return sqlite3_column_int64(statement_.get(), column); }
double Statement::real(int column) const { return sqlite3_column_double(statement_.get(), column); }

std::string Statement::text(int column) const {
  const unsigned char* characters = sqlite3_column_text(statement_.get(), column);
  return characters ? reinterpret_cast<const char*>(characters) : "";
}

void Database::Close::operator()(sqlite3* connection) const { sqlite3_close_v2(connection); }

Database::Database(const std::string& path, Mode mode, double patience_seconds) {
  // SQLite gives a meaning to some relative names, such as ":memory:" and those that start with "file:".
  const std::string name = std::filesystem::path(path).is_absolute() ? path : "./" + path;
  sqlite3* connection = nullptr;
  const int flags = SQLITE_OPEN_READWRITE | (mode == Mode::kCreate ? SQLITE_OPEN_CREATE : 0);
  const int code = sqlite3_open_v2(name.c_str(), &connection, flags, nullptr);
  connection_.reset(connection);
  check(connection, code);
  sqlite3_busy_timeout(connection, static_cast<int>(1000 * patience_seconds));
  // The file may come from anywhere, and ours hold nothing but tables.
  sqlite3_db_config(connection, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, nullptr);
  sqlite3_db_config(connection, SQLITE_DBCONFIG_ENABLE_VIEW, 0, nullptr);
  sqlite3_db_config(connection, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, nullptr);
}

void Database::execute(const std::string& sql) {
  check(connection_.get(), sqlite3_exec(connection_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

Statement Database::prepare(const std::string& sql) {
  sqlite3_stmt* prepared = nullptr;
  check(connection_.get(), sqlite3_prepare_v2(connection_.get(), sql.c_str(), -1, &prepared, nullptr));
  Statement statement;
  statement.statement_.reset(prepared);
  return statement;
}

int64_t Database::integer(const std::string& sql) {
  Statement statement = prepare(sql);
  return statement.step() ? statement.integer(0) : 0;
}

}  // namespace fusee::tune
