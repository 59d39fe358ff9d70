// The tuning store: an SQLite file that keeps tuning results between processes.
#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "tune/records.h"

namespace fusee::tune {

/// `given`, unless that is empty; else fusee in the XDG cache. Empty if there is no home folder either.
std::filesystem::path cache_folder(const std::string& given);

/// One platform's results in a folder that any number of processes share. Nothing that is wrong with the file throws.
/// It holds no connection between calls, so it is safe across fork().
class Store {
 public:
  /// A disabled store, which finds and saves nothing.
  Store() = default;
  Store(std::filesystem::path folder, Platform platform) : folder_(std::move(folder)), platform_(std::move(platform)) {}

  /// The stored records that have any of these keys.
  Records load(std::span<const Key> keys);

  /// Adds the records in one transaction, and returns whether it could. A damaged file is moved aside for a new one.
  bool save(const Records& records);

  /// A message about the latest failure. Empty if there was none.
  const std::string& problem() const { return problem_; }

 private:
  void write(const Records& records) const;

  std::filesystem::path folder_;
  Platform platform_;
  std::string problem_;
  bool damaged_ = false;
};

}  // namespace fusee::tune
