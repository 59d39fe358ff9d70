#include "graph/interpreter_ops.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "graph/scalar.h"
#include "support/error.h"

namespace fusee::reference {
namespace {

using Sizes = std::vector<int64_t>;

Scalar get(const Tensor& tensor, int64_t position) { return load_scalar(tensor.bytes.data(), tensor.dtype, position); }
void set(Tensor& tensor, int64_t position, Scalar value) {
  store_scalar(tensor.bytes.data(), tensor.dtype, position, value);
}

/// Moves bytes, so that even a NaN keeps its bits.
void copy(const Tensor& from, int64_t source, Tensor& to, int64_t target, int64_t count = 1) {
  const int64_t size = size_of(to.dtype);
  if (count > 0) std::memcpy(&to.bytes[target * size], &from.bytes[source * size], count * size);
}

Sizes strides_of(const Sizes& shape) {
  Sizes strides(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) strides[axis] = product(std::span(shape).subspan(axis + 1));
  return strides;
}

/// Calls visit(position, offset + index . strides) for each element of `shape`, in row-major order.
template <class Visit>
void for_each_strided(const Sizes& shape, const Sizes& strides, int64_t offset, Visit visit) {
  Sizes index(shape.size());
  for (int64_t position = 0, count = product(shape); position < count; ++position, next_index(index, shape)) {
    visit(position, std::inner_product(index.begin(), index.end(), strides.begin(), offset));
  }
}

Scalar combine(ReduceKind kind, DType dtype, Scalar total, Scalar next) {
  return apply(combiner(kind, dtype), dtype, is_float(dtype) ? DType::kF64 : dtype, std::array{total, next});
}

int64_t checked_index(int64_t index, int64_t size, bool wrap) {
  require<IndexError>(index >= (wrap ? -size : 0) && index < size, "index {} is out of bounds for an axis of size {}",
                      index, size);
  return index < 0 ? index + size : index;
}

/// Fills a result that is not empty.
class Evaluation {
 public:
  Evaluation(Operands operands, std::span<const int64_t> sizes, Tensor& result)
      : operands_(operands), sizes_(sizes), result_(result) {}

  void operator()(const op::Constant& constant) { set(result_, 0, constant.value); }

  void operator()(const op::Iota& iota) {
    const uint64_t start = iota.start.evaluate(sizes_);
    const uint64_t step = iota.step.evaluate(sizes_);
    for (int64_t i = 0; i < result_.numel(); ++i) set(result_, i, static_cast<int64_t>(start + step * i));
  }

  void operator()(const op::Elementwise& elementwise) {
    std::vector<Scalar> arguments(operands_.size());
    for (int64_t i = 0, count = result_.numel(); i < count; ++i) {
      for (size_t k = 0; k < arguments.size(); ++k) arguments[k] = get(*operands_[k], i);
      set(result_, i, apply(elementwise.op, operands_.back()->dtype, result_.dtype, arguments));
    }
  }

  void operator()(const op::View& view) {
    for_each_strided(result_.shape, evaluate(view.strides, sizes_), view.offset.evaluate(sizes_),
                     [&](int64_t target, int64_t source) { copy(x(), source, result_, target); });
  }

  void operator()(const op::Pad& pad) {
    for (int64_t i = 0, count = result_.numel(); i < count; ++i) copy(*operands_[1], 0, result_, i);
    place(x(), evaluate(pad.before, sizes_));
  }

  void operator()(const op::Concat& concat) {
    Sizes corner(result_.shape.size());
    for (const Tensor* piece : operands_) {
      place(*piece, corner);
      corner[concat.axis] += piece->shape[concat.axis];
    }
  }

  void operator()(const op::Reduce& reduce) {
    std::vector<Scalar> totals(result_.numel(), identity(reduce.kind, result_.dtype));
    Sizes strides = strides_of(result_.shape);
    for (const int axis : reduce.axes) strides[axis] = 0;
    for_each_strided(x().shape, strides, 0, [&](int64_t source, int64_t target) {
      totals[target] = combine(reduce.kind, result_.dtype, totals[target], get(x(), source));
    });
    for (size_t i = 0; i < totals.size(); ++i) set(result_, static_cast<int64_t>(i), totals[i]);
  }

  void operator()(const op::Scan& scan) {
    Sizes lines = result_.shape;
    lines[scan.axis] = 1;
    const Sizes strides = strides_of(result_.shape);
    for_each_strided(lines, strides, 0, [&](int64_t /*line*/, int64_t position) {
      Scalar total = identity(scan.kind, result_.dtype);
      for (int64_t i = 0; i < result_.shape[scan.axis]; ++i, position += strides[scan.axis]) {
        total = combine(scan.kind, result_.dtype, total, get(x(), position));
        set(result_, position, total);
      }
    });
  }

  void operator()(const op::Gather& gather) {
    const Operands indices = operands_.subspan(1);
    const int64_t slice = product(std::span(x().shape).subspan(indices.size()));
    for (int64_t i = 0, count = indices[0]->numel(); i < count; ++i) {
      int64_t source = 0;
      for (size_t axis = 0; axis < indices.size(); ++axis) {
        const int64_t size = x().shape[axis];
        source = source * size + checked_index(indices[axis]->data<int64_t>()[i], size, gather.wrap);
      }
      copy(x(), source * slice, result_, i * slice, slice);
    }
  }

  void operator()(const op::Scatter& scatter) {
    const Tensor& index = *operands_[1];
    const Tensor& updates = *operands_[2];
    const int64_t length = x().shape[1];
    const int64_t inner = x().shape[2];
    result_ = x();
    for (int64_t i = 0, count = updates.numel(); i < count; ++i) {
      const int64_t row = checked_index(index.data<int64_t>()[index.shape[2] == 1 ? i / inner : i], length, true);
      const int64_t target = (i / inner / index.shape[1] * length + row) * inner + i % inner;
      if (scatter.combine) {
        set(result_, target, combine(scatter.kind, result_.dtype, get(result_, target), get(updates, i)));
      } else {
        copy(updates, i, result_, target);
      }
    }
    const int64_t count = index.shape[1];
    for (int64_t plane = 0; scatter.clears_to && count > 0 && plane < index.shape[0]; ++plane) {
      const int64_t last = checked_index(index.data<int64_t>()[(plane + 1) * count - 1], length, true);
      const int64_t end = std::min(scatter.clears_to->evaluate(sizes_), length);
      for (int64_t i = (last + 1) * inner; i < end * inner; ++i)
        set(result_, plane * length * inner + i, convert(int64_t{0}, result_.dtype));
    }
  }

  void operator()(const op::Sort& sort) {
    const int64_t length = x().shape.back();
    const int64_t kept = result_.shape.back();
    std::vector<int64_t> line(length);
    for (int64_t first = 0; first < x().numel(); first += length) {
      std::iota(line.begin(), line.end(), 0);
      std::ranges::stable_sort(line, [&](int64_t i, int64_t j) {
        const Scalar a = get(x(), first + (sort.descending ? j : i));
        const Scalar b = get(x(), first + (sort.descending ? i : j));
        return comes_before(x().dtype, a, b);
      });
      std::copy_n(line.begin(), kept, result_.data<int64_t>() + first / length * kept);
    }
  }

  void operator()(const op::Dequantize& op) { dequantize(op, operands_, result_); }
  void operator()(const op::MatMul& op) { matmul(op, operands_, result_); }
  void operator()(const op::Conv& op) { conv(op, operands_, sizes_, result_); }
  void operator()(const op::Attention& op) { attention(op, operands_, result_); }
  void operator()(const op::AttentionGradient& op) { attention_gradient(op, operands_, result_); }
  void operator()(const auto& /*op*/) { internal_error("a node is not computed from its operands alone"); }

 private:
  const Tensor& x() const { return *operands_[0]; }

  /// Copies `piece` into the result, with its first element at the index `corner`.
  void place(const Tensor& piece, const Sizes& corner) {
    const Sizes strides = strides_of(result_.shape);
    const int64_t offset = std::inner_product(corner.begin(), corner.end(), strides.begin(), int64_t{0});
    for_each_strided(piece.shape, strides, offset,
                     [&](int64_t source, int64_t target) { copy(piece, source, result_, target); });
  }

  Operands operands_;
  std::span<const int64_t> sizes_;
  Tensor& result_;
};

}  // namespace

Tensor evaluate_node(const Node& node, Operands operands, std::span<const int64_t> sizes) {
  Tensor result = Tensor::zeros(node.type.dtype, evaluate(node.type.shape, sizes));
  if (result.numel() > 0) std::visit(Evaluation(operands, sizes, result), node.op);
  return result;
}

int64_t product(std::span<const int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

void next_index(std::span<int64_t> index, std::span<const int64_t> shape) {
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (++index[axis] < shape[axis]) return;
    index[axis] = 0;
  }
}

}  // namespace fusee::reference
