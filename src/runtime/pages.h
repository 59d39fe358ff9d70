// Memory that is mapped directly from the operating system, for arenas, prepared weights and code.
#pragma once

#include <cstddef>
#include <functional>
#include <utility>

namespace fusee {

/// Zeroed memory from mmap, in huge pages if it is large enough. The destructor unmaps it.
class Pages {
 public:
  Pages() = default;
  /// Throws an Error if the memory cannot be allocated.
  explicit Pages(size_t bytes);
  ~Pages();
  Pages(Pages&& other) noexcept : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}
  Pages& operator=(Pages&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

  /// Faults the pages in now, instead of at their first writes. Other threads may use them meanwhile. Stops early once
  /// `wanted` returns false, and does nothing before Linux 5.14.
  void populate(const std::function<bool()>& wanted) const;

  /// Makes the pages executable, and no longer writable.
  void make_executable();

 private:
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

/// Asks for huge pages in memory that was allocated elsewhere and is about to be written in full. If that memory is
/// fresh, this saves most of the page faults.
void prefer_huge_pages(void* data, size_t bytes);

}  // namespace fusee
