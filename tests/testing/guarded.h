#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace fusee::test {

/// Memory with an inaccessible page hard against one end, since sanitizers do not see into generated code.
/// It starts out filled with kPoison, and so does the slack at its other end.
class GuardedBuffer {
 public:
  enum class Side : uint8_t { kStart, kEnd };
  /// Not a valid bool, and a huge number in every float dtype.
  static constexpr std::byte kPoison{0x7b};

  GuardedBuffer(size_t size, Side guarded);
  ~GuardedBuffer();
  GuardedBuffer(const GuardedBuffer&) = delete;
  GuardedBuffer& operator=(const GuardedBuffer&) = delete;

  std::span<std::byte> bytes() const { return bytes_; }
  /// Copies `contents` in, and makes the memory read-only.
  void seal(std::span<const std::byte> contents);
  bool slack_is_untouched() const;

 private:
  std::span<std::byte> mapping_;
  std::span<std::byte> usable_;
  std::span<std::byte> bytes_;
};

}  // namespace fusee::test
