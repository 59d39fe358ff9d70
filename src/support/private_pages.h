#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "support/bytes.h"

namespace fusee {

/// How memory is given back. Either way its addresses stay readable.
enum class Release : uint8_t {
  kDiscard,  ///< The bytes become zeros.
  /// The bytes move to a file without a name in TMPDIR or /var/tmp, from which they come back when they are read.
  /// Other threads may read them meanwhile. If there is no room for them there, they stay.
  kMoveToDisk,
};

/// Memory for large Bytes, which no other process can change, and of which parts can be given back.
class PrivatePages {
 public:
  static Bytes copy(std::string_view bytes);
  /// All of a regular file. Throws an Error if it cannot be read, or changes meanwhile.
  static Bytes read(int file, const std::filesystem::path& name);
  /// Null for bytes that lie in other memory.
  static PrivatePages* holding(const Bytes& bytes);

  ~PrivatePages();
  PrivatePages(const PrivatePages&) = delete;
  PrivatePages& operator=(const PrivatePages&) = delete;

  /// Gives back the long runs of pages that hold none of the `kept` bytes. One thread at a time may call it.
  void keep_only(std::vector<std::string_view> kept, Release how);

 private:
  /// Numbers of pages.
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
