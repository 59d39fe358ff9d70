// The on-disk cache of compiled kernels and programs.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "tune/records.h"

namespace fusee::tune {

/// Machine code and plans, one file for each key, in a folder that any number of processes share.
/// docs/reference/tuning.md has the format. Nothing that is wrong with the folder or a file throws: the entry is just
/// missing.
///
/// What it holds will be run, so it reads only files that no other user can have written.
class DiskCache {
 public:
  /// A disabled cache, which finds and saves nothing.
  DiskCache() = default;
  /// A cache in a subfolder of `cache_folder`. `salt` is everything that an entry depends on besides its own
  /// description.
  DiskCache(const std::filesystem::path& cache_folder, int64_t most_bytes, std::string_view salt);

  bool enabled() const { return most_bytes_ > 0; }
  Key key_of(std::string_view description) const;
  std::optional<std::string> load(Key key) const;
  /// If the cache then exceeds its limit, the least recently used entries are removed.
  void save(Key key, std::string_view bytes) const;

  struct Contents {
    int64_t entries = 0;
    int64_t bytes = 0;
  };
  static std::filesystem::path folder_in(const std::filesystem::path& cache_folder) { return cache_folder / "code"; }
  static Contents contents(const std::filesystem::path& cache_folder);
  /// Removes its own files and no others. Throws an Error if one stays.
  static void clear(const std::filesystem::path& cache_folder);

 private:
  void count(int64_t bytes) const;

  std::filesystem::path folder_;
  int64_t most_bytes_ = 0;
  Key salt_ = 0;
};

}  // namespace fusee::tune
