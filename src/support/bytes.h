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

/// Read-only memory that stays for as long as any part of it is held.
struct Bytes {
  std::string_view view;
  std::shared_ptr<const void> owner;

  /// Throws an Error that names the file.
  static Bytes of_file(const std::filesystem::path& path, FileAccess access = FileAccess::kCopy);
  static Bytes of(std::string text);

  /// `inside` lies in this view.
  Bytes part(std::string_view inside) const { return {inside, owner}; }
};

}  // namespace fusee
