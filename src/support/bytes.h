// Shared, read-only byte ranges, which hold the contents of model files and weights.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace fusee {

enum class FileAccess : uint8_t {
  kCopy,  ///< Nothing that happens to the file afterwards changes the bytes.
  kMap,   ///< Processes share the pages, and the file must not be overwritten in place or cut short.
};

/// A read-only range of memory. The whole allocation lives as long as any Bytes refers to a part of it.
struct Bytes {
  std::string_view view;
  std::shared_ptr<const void> owner;

  /// Throws an Error that names the file.
  static Bytes of_file(const std::filesystem::path& path, FileAccess access = FileAccess::kCopy);
  static Bytes of(std::string text);

  /// A sub-range that shares this range's owner. `inside` must lie within `view`.
  Bytes part(std::string_view inside) const { return {inside, owner}; }
};

}  // namespace fusee
