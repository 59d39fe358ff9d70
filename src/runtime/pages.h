#pragma once

#include <cstddef>
#include <functional>
#include <utility>

namespace fusee {

/// Zeroed memory straight from the kernel, in huge pages where it is large enough. It goes back when destroyed.
class Pages {
 public:
  Pages() = default;
  /// Throws an Error if there is not that much.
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

  /// Has the kernel back the pages now, and not when each is first written. Others may use them meanwhile.
  /// It stops early once `wanted` is false, and does nothing before Linux 5.14.
  void populate(const std::function<bool()>& wanted) const;

  /// From writable to executable.
  void make_executable();

 private:
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

/// For memory from elsewhere that is about to be written whole. Where it is new, that saves most of the page faults.
void prefer_huge_pages(void* data, size_t bytes);

}  // namespace fusee
