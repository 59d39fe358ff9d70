#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace fusee {

/// Read-only memory that stays for as long as any part of it is held.
struct Bytes {
  std::string_view view;
  std::shared_ptr<const void> owner;

  /// The file, mapped and not read, so that processes share its pages. Throws an Error that names it.
  static Bytes of_file(const std::filesystem::path& path);
  static Bytes of(std::string text);

  /// `inside` lies in this view.
  Bytes part(std::string_view inside) const { return {inside, owner}; }
};

}  // namespace fusee
