#include "api/runtime/state_array.h"

#include "api/runtime/rows.h"

namespace fusee::api {

StateArray::StateArray(DType dtype, std::vector<int64_t> shape)
    : dtype_(dtype), shape_(std::move(shape)), memory_(Rows(dtype, shape_, -1).bytes(1)) {}

StateArray::StateArray(const TensorView& values)
    : StateArray(values.dtype, {values.shape.begin(), values.shape.end()}) {
  Rows(dtype_, shape_, -1).copy(1, values.data, 1, data(), 1);
}

// `other` is dense, or has its room along `axis`.
StateArray::StateArray(const StateArray& other, int axis, int64_t capacity)
    : dtype_(other.dtype_), shape_(other.shape_), axis_(axis), capacity_(capacity) {
  const Rows rows(dtype_, shape_, axis);
  memory_ = Pages(rows.bytes(capacity));
  rows.copy(rows.length(), other.data(), other.is_dense() ? rows.length() : other.capacity_, data(), capacity);
}

int64_t StateArray::capacity(int axis) const {
  if (axis == axis_) return capacity_;
  return is_dense() ? shape_[axis] : -1;
}

void StateArray::set_capacity(int axis, int64_t capacity) {
  if (axis != axis_) make_dense();
  if (this->capacity(axis) != capacity) *this = StateArray(*this, axis, capacity);
}

void StateArray::make_dense() {
  if (!is_dense()) *this = StateArray(*this, axis_, shape_[axis_]);
}

void StateArray::set_length(int axis, int64_t length) {
  capacity_ = capacity(axis);
  axis_ = axis;
  shape_[axis] = length;
}

void StateArray::copy_to(void* target) const {
  const Rows rows(dtype_, shape_, axis_);
  rows.copy(rows.length(), data(), capacity_, target, rows.length());
}

}  // namespace fusee::api
