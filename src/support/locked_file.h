// A file that several processes append to, such as a trace or the results of benchmarks.
#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <optional>

#include "support/descriptor.h"

namespace fusee {

/// Holds the file open for reading and writing, with an exclusive lock. Where locking fails, as on some network file
/// systems, the file is used without a lock, which is still correct for a single process.
class LockedFile {
 public:
  /// Makes the file if need be. `flags` are added to those of open().
  explicit LockedFile(std::filesystem::path path, int flags = 0);
  ~LockedFile();
  LockedFile(const LockedFile&) = delete;
  LockedFile& operator=(const LockedFile&) = delete;

  /// Unless a call has `succeeded`, throws an Error with the file's name and errno's reason.
  void check(bool succeeded) const;

  std::filesystem::path path;
  std::optional<Descriptor> descriptor;
  struct stat status{};  ///< When the lock was taken.
};

}  // namespace fusee
