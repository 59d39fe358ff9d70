// Products, distances and norms that PyTorch builds from matmuls and reductions.
#include <algorithm>
#include <array>
#include <cmath>

#include "import/aten/composing.h"
#include "import/aten/promotion.h"
#include "import/aten/sizes.h"
#include "ops/indexing.h"
#include "ops/math.h"
#include "ops/reductions.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

/// Sums the products over pairs of axes. The result has the other axes of a, and then those of b.
Value contract(const Call& c, Value a, Value b, const ops::Axes& of_a, const ops::Axes& of_b) {
  require(of_a.size() == of_b.size(), "{} axes cannot pair with {}", of_a.size(), of_b.size());
  require(a.dtype() == b.dtype(), "its operands are {} and {}", to_string(a.dtype()), to_string(b.dtype()));
  for (size_t i = 0; i < of_a.size(); ++i) {
    const auto summed = [](Value x, int axis) { return cast(ops::sum(x, {axis}), x.dtype()); };
    if (a.size(of_a[i]) == 1) b = summed(b, of_b[i]);
    if (b.size(of_b[i]) == 1) a = summed(a, of_a[i]);
    b = with_size(b, of_b[i], a.size(of_a[i]));
  }
  Shape shape;
  // As [the other axes, the paired axes].
  const auto as_matrix = [&](Value x, const ops::Axes& paired) {
    ops::Axes order = ops::axis_range(0, x.rank());
    std::erase_if(order, [&](int axis) { return std::ranges::count(paired, axis) > 0; });
    const size_t kept = order.size();
    order.insert(order.end(), paired.begin(), paired.end());
    x = permute(x, order);
    const Shape sizes = x.shape();
    shape.insert(shape.end(), sizes.begin(), sizes.begin() + static_cast<int>(kept));
    return reshape(x, {numel(std::span(sizes).first(kept)), numel(std::span(sizes).subspan(kept))});
  };
  const Value left = as_matrix(a, of_a);
  const Value right = as_matrix(b, of_b);
  return reshape(result_of(c, "mm", left, transpose(right, 0, 1)), shape);
}

Value tensor_dot(const Call& c) {
  return contract(c, c.tensor(0), c.tensor(1), c.axes(2, c.tensor(0).rank()), c.axes(3, c.tensor(1).rank()));
}

Value inner(const Call& c) {
  const Value a = c.tensor(0);
  const Value b = c.tensor(1);
  if (a.rank() == 0 || b.rank() == 0) return result_of(c, "mul.Tensor", a, b);
  return contract(c, a, b, {a.rank() - 1}, {b.rank() - 1});
}

Value kronecker(const Call& c) {
  const int rank = std::max(c.tensor(0).rank(), c.tensor(1).rank());
  const auto size = [&](int operand, int axis) {
    const Value x = c.tensor(operand);
    return axis + x.rank() < rank ? Dim(1) : x.size(axis + x.rank() - rank);
  };
  Shape outer;
  Shape inner;
  Shape joined;
  for (int axis = 0; axis < rank; ++axis) {
    outer.insert(outer.end(), {size(0, axis), 1});
    inner.insert(inner.end(), {1, size(1, axis)});
    joined.push_back(size(0, axis) * size(1, axis));
  }
  return reshape(result_of(c, "mul.Tensor", reshape(c.tensor(0), outer), reshape(c.tensor(1), inner)), joined);
}

/// Multiplies the neighbours with the smallest product first, where the sizes tell which those are.
Value chain(const Call& c) {
  Values factors = c.tensors(0);
  const auto size = [&](size_t i) {
    return (factors[i].rank() == 2 ? factors[i].size(0) : 1) *
           (factors[i + 1].rank() == 2 ? factors[i + 1].size(1) : 1);
  };
  while (factors.size() > 1) {
    size_t best = 0;
    for (size_t i = 1; i + 1 < factors.size(); ++i) {
      if (provably_le(size(i) + 1, size(best))) best = i;
    }
    factors[best] = result_of(c, "matmul", factors[best], factors[best + 1]);
    factors.erase(factors.begin() + static_cast<int>(best) + 1);
  }
  return factors[0];
}

Value bilinear(const Call& c) {
  const Value a = c.tensor(0);
  const Value b = c.tensor(1);
  require(a.rank() > 0 && a.rank() == b.rank(), "its inputs have ranks {} and {}", a.rank(), b.rank());
  Shape shape(a.shape().begin(), a.shape().end() - 1);
  const auto rows = [&](Value x) { return reshape(x, {numel(shape), x.size(-1)}); };
  const Value y = result_of(c, "_trilinear", rows(a), c.tensor("weight"), rows(b), ops::Axes{1, 3}, ops::Axes{0},
                            ops::Axes{1, 2}, ops::Axes{2, 3});
  shape.push_back(y.size(1));
  return c.has("bias") ? result_of(c, "add.Tensor", reshape(y, shape), c.tensor("bias")) : reshape(y, shape);
}

Value add_outer(const Call& c) {
  const DType dtype = common_dtype(c, {0, 1, 2});
  const DType wide = compute_dtype(dtype);
  require(c.tensor(1).rank() == 1 && c.tensor(2).rank() == 1, "it takes two vectors");
  const Value column = ops::multiply(c.operand("alpha", wide), ops::unsqueeze(cast(c.tensor(1), wide), 1));
  const Value outer = ops::multiply(column, cast(c.tensor(2), wide));
  if (c.equals("beta", 0)) return cast(outer, dtype);
  const Value x = align(cast(c.tensor(0), wide), outer.shape());
  return cast(ops::add(ops::multiply(c.operand("beta", wide), x), outer), dtype);
}

Value cross(const Call& c) {
  const DType dtype = c.tensor(0).dtype();
  require(dtype == c.tensor(1).dtype() && dtype != DType::kBool, "it takes numbers of one dtype");
  std::array both{ops::widen(c.tensor(0)), ops::widen(c.tensor(1))};
  const Shape shape = align_together(both);
  const Shape own = c.tensor(0).shape();
  const int rank = static_cast<int>(shape.size());
  const int axis = c.has("dim") ? c.axis("dim", rank) : static_cast<int>(std::ranges::find(own, Dim(3)) - own.begin());
  require(both[0].rank() == both[1].rank() && axis < rank, "it takes vectors of 3 elements");
  require(c.has("dim") || std::all_of(own.begin(), own.begin() + axis, std::mem_fn(&Dim::is_constant)),
          "which axis has 3 elements depends on the sizes");
  const auto turned = [&](int operand, int steps) { return ops::roll(with_size(both[operand], axis, 3), axis, steps); };
  return cast(turned(0, 2) * turned(1, 1) - turned(0, 1) * turned(1, 2), dtype);
}

Value vector_dot(const Call& c) {
  const Value terms = result_of(c, "mul.Tensor", c.tensor(0), c.tensor(1));
  return result_of(c, "sum.dim_IntList", terms, c.argument("dim"));
}

/// The powers 0 to N - 1 of each element.
Value vandermonde(const Call& c) {
  const Value x = with_an_axis(c.tensor(0));
  Shape shape = x.shape();
  shape.push_back((c.has("N") ? c.size("N") : x.size(-1)) - 1);
  const Value powers = result_of(c, "cumprod", broadcast_to(ops::unsqueeze(x, x.rank()), shape), -1);
  return result_of(c, "constant_pad_nd", powers, Shape{1, 0}, 1);
}

Value trace(const Call& c) {
  require(c.tensor(0).rank() == 2, "it takes a matrix");
  return result_of(c, "sum", ops::diagonal(c.tensor(0), 0, 1, 0));
}

/// Eager takes a matrix product for the Euclidean distances of many points.
Value all_distances(const Call& c) {
  constexpr int64_t kMany = 26;
  Value a = c.tensor(0);
  Value b = c.tensor(1);
  require(a.rank() >= 2 && b.rank() >= 2, "it takes matrices");
  const int64_t mode = c.has("compute_mode") ? c.integer("compute_mode") : 0;
  const bool are_many = provably_le(kMany, a.size(-2)) || provably_le(kMany, b.size(-2));
  if (!c.equals("p", 2) || a.size(-1) == 0 || mode == 2 || (mode == 0 && !are_many))
    return result_of(c, "_cdist_forward", a, b, c.argument("p"), c.argument("compute_mode"));
  const std::array batches{Shape(a.shape().begin(), a.shape().end() - 2),
                           Shape(b.shape().begin(), b.shape().end() - 2)};
  const auto batched = [&](Value x) {
    Shape shape = common_shape(batches);
    shape.insert(shape.end(), {x.size(-2), x.size(-1)});
    return expand(x, shape);
  };
  return result_of(c, "_euclidean_dist", batched(a), batched(b));
}

Value paired_distances(const Call& c) {
  const Value offsets =
      result_of(c, "add.Scalar", result_of(c, "sub.Tensor", c.tensor(0), c.tensor(1)), c.argument("eps"));
  return result_of(c, "linalg_vector_norm", offsets, c.argument("p"), -1, c.flag("keepdim"));
}

Value renormalize(const Call& c) {
  constexpr double kEpsilon = 1e-7;
  const Value x = float_tensor(c, 0);
  require(x.rank() >= 2 && c.number("p") > 0, "it takes a positive order, and a tensor of rank 2 or more");
  ops::Axes others = ops::axis_range(0, x.rank());
  others.erase(others.begin() + c.axis("dim", x.rank()));
  const Value norm = ops::vector_norm(x, others, c.number("p"));
  const Value most = c.operand("maxnorm", x.dtype());
  return cast(x * select(norm > most, most / (norm + kEpsilon), 1), c.tensor(0).dtype());
}

/// The orders that need no singular values.
Value matrix_norm(const Call& c) {
  const Value x = c.tensor(0);
  const ops::Axes axes = c.has("dim") ? c.axes("dim", x.rank()) : ops::axis_range(0, x.rank());
  require(x.rank() >= 2 && axes.size() == 2, "it takes two axes");
  if (c.is<std::string>("ord")) {
    require(c.text("ord") == "fro", "the norm '{}' needs singular values", c.text("ord"));
    return result_of(c, "linalg_vector_norm", x, 2, axes, c.flag("keepdim"), c.argument("dtype"));
  }
  const double order = c.number("ord");
  require(std::abs(order) == 1 || std::isinf(order), "the norm of order {} needs singular values", order);
  const Value sums =
      result_of(c, "linalg_vector_norm", x, 1, axes[std::isinf(order) ? 1 : 0], true, c.argument("dtype"));
  return result_of(c, order > 0 ? "amax" : "amin", sums, axes, c.flag("keepdim"));
}

constexpr Entry kEntries[] = {
    {"tensordot", "self, other, dims_self, dims_other", tensor_dot},
    {"inner", "self, other", inner},
    {"kron", "self, other", kronecker},
    {"linalg_multi_dot", "tensors", chain},
    {"linalg_vecdot", "x, y, dim=-1", vector_dot},
    {"bilinear", "input1, input2, weight, bias=None", bilinear},
    {"addr", "self, vec1, vec2, beta=1, alpha=1", add_outer},
    {"cross", "self, other, dim=None", cross},
    {"linalg_cross", "self, other, dim=-1", cross},
    {"linalg_vander", "x, N=None", vandermonde},
    {"trace", "self", trace},
    {"cdist", "x1, x2, p=2.0, compute_mode=None", all_distances},
    {"pdist", "self, p=2.0",
     [](const Call& c) { return forward(c, "_pdist_forward", {c.argument(0), c.argument(1)}); }},
    {"pairwise_distance", "x1, x2, p=2.0, eps=1e-06, keepdim=False", paired_distances},
    {"renorm", "self, p, dim, maxnorm", renormalize},
    {"linalg_norm.ord_str", "self, ord, dim=None, keepdim=False, dtype=None", matrix_norm},
    {"linalg_matrix_norm", "self, ord, dim=[-2,-1], keepdim=False, dtype=None", matrix_norm},
    {"linalg_matrix_norm.str_ord", "self, ord=fro, dim=[-2,-1], keepdim=False, dtype=None", matrix_norm},
};

}  // namespace

std::span<const Entry> algebra_entries() { return kEntries; }

}  // namespace fusee::aten
