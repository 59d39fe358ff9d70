// One tensor of a session's state, in memory of its own.
#pragma once

#include <vector>

#include "api/runtime/model.h"
#include "runtime/pages.h"

namespace fusee::api {

/// An array that may have room along one axis, for appends. That room holds zeros.
class StateArray {
 public:
  /// Zeros, with no room.
  StateArray(DType dtype, std::vector<int64_t> shape);
  explicit StateArray(const TensorView& values);
  StateArray(const StateArray& other) : StateArray(other, other.axis_, other.capacity_) {}
  StateArray(StateArray&&) = default;
  StateArray& operator=(const StateArray& other) { return *this = StateArray(other); }
  StateArray& operator=(StateArray&&) = default;
  ~StateArray() = default;

  DType dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  void* data() const { return memory_.data(); }
  bool is_dense() const { return axis_ < 0 || capacity_ == shape_[axis_]; }
  /// The size of `axis` in memory. Negative if another axis has room.
  int64_t capacity(int axis) const;

  /// Gives `axis` this size in memory, which is at least its length. Copies the elements if that changes anything.
  void set_capacity(int axis, int64_t capacity);
  void make_dense();
  /// After an append has filled some of the room.
  void set_length(int axis, int64_t length);
  /// Writes the elements, with no room between them.
  void copy_to(void* target) const;

 private:
  StateArray(const StateArray& other, int axis, int64_t capacity);

  DType dtype_;
  std::vector<int64_t> shape_;
  int axis_ = -1;  ///< The axis that has room, if one ever had.
  int64_t capacity_ = 1;
  Pages memory_;
};

}  // namespace fusee::api
