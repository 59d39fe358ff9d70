// Page-aligned memory for large Bytes, whose unneeded parts can be freed or moved to disk. It lets a model release its
// original weights once they are packed.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "support/bytes.h"

namespace fusee {

/// How memory is released. In both cases its addresses stay readable.
enum class Release : uint8_t {
  kDiscard,  ///< The bytes become zeros.
  /// The bytes move to an unnamed file in TMPDIR or /var/tmp, and are paged back in when they are read. Other threads
  /// may read them during the move. If the file system has no room, they stay in memory.
  kMoveToDisk,
};

/// Memory for large Bytes, which no other process can change, and parts of which can be released.
class PrivatePages {
 public:
  static Bytes copy(std::string_view bytes);
  /// Reads a whole regular file. Throws an Error if it cannot be read, or changes during the read.
  static Bytes read(int file, const std::filesystem::path& name);
  /// The PrivatePages that own `bytes`, or null if another kind of memory does.
  static PrivatePages* holding(const Bytes& bytes);

  ~PrivatePages();
  PrivatePages(const PrivatePages&) = delete;
  PrivatePages& operator=(const PrivatePages&) = delete;

  /// Releases the long runs of pages that hold none of the `kept` bytes. Only one thread at a time may call it.
  void keep_only(std::vector<std::string_view> kept, Release how);

 private:
  /// A half-open range of page numbers.
  struct Run {
    size_t begin = 0;
    size_t end = 0;
  };

  explicit PrivatePages(size_t bytes);
  static Bytes allocate(size_t bytes);
  std::vector<Run> runs_between(std::vector<std::string_view> kept) const;
  void move_to_disk(std::span<const Run> runs);

  char* data_ = nullptr;
  std::vector<bool> on_disk_;  ///< For each page.
};

}  // namespace fusee
