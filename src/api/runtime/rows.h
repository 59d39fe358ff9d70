// Copies between arrays that differ only in how much room one axis has.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "shape/dtype.h"
#include "shape/integer.h"

namespace fusee::api {

/// An array as planes of rows: a row is all that lies at one place of `axis`. The same array in memory of a larger
/// capacity has room after the rows of each plane.
class Rows {
 public:
  /// With a negative axis, the whole array is one row.
  Rows(DType dtype, std::span<const int64_t> shape, int axis) : row_bytes_(size_of(dtype)) {
    for (int i = 0; i < std::ssize(shape); ++i) {
      int64_t& size = i < axis ? planes_ : (i == axis ? length_ : row_bytes_);
      size = checked_mul(size, shape[i]);
    }
  }

  int64_t length() const { return length_; }
  int64_t bytes(int64_t capacity) const { return checked_mul(checked_mul(planes_, capacity), row_bytes_); }

  /// Copies the first `count` rows of each plane.
  void copy(int64_t count, const void* source, int64_t source_capacity, void* target, int64_t target_capacity) const {
    for (int64_t plane = 0; bytes(count) > 0 && plane < planes_; ++plane) {
      std::copy_n(static_cast<const std::byte*>(source) + plane * source_capacity * row_bytes_, count * row_bytes_,
                  static_cast<std::byte*>(target) + plane * target_capacity * row_bytes_);
    }
  }

  /// Zeroes the rows from `first` on, in a dense array.
  void clear(int64_t first, void* target) const {
    for (int64_t plane = 0; bytes(length_ - first) > 0 && plane < planes_; ++plane) {
      std::fill_n(static_cast<std::byte*>(target) + (plane * length_ + first) * row_bytes_,
                  (length_ - first) * row_bytes_, std::byte{0});
    }
  }

 private:
  int64_t planes_ = 1;
  int64_t length_ = 1;
  int64_t row_bytes_;
};

}  // namespace fusee::api
