// Distances between the rows of matrices.
#include <array>
#include <cmath>

#include "import/aten/promotion.h"
#include "import/aten/sizes.h"
#include "import/aten/table.h"
#include "ops/contractions.h"
#include "ops/indexing.h"
#include "ops/math.h"
#include "ops/reductions.h"
#include "ops/searching.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

Value points(const Call& c, Key key) {
  const Value x = c.tensor(key);
  require(x.rank() >= 2 && x.dtype() == c.tensor(0).dtype() && is_float(x.dtype()) && !is_half(x.dtype()),
          "it takes matrices of f32 or of f64");
  return x;
}

double order(const Call& c) {
  require(c.number("p") >= 0, "p is negative");
  return c.number("p");
}

/// Each row of a minus each row of b, as [batch..., rows of a, rows of b, coordinates].
Value differences(Value a, Value b) {
  std::array both{ops::unsqueeze(a, a.rank() - 1), ops::unsqueeze(b, b.rank() - 2)};
  align_together(both);
  return both[0] - both[1];
}

Value lengths(Value x, double p) {
  const int last = x.rank() - 1;
  return ops::squeeze(x.size(last) == 0 ? ops::sum(x, {last}) : ops::vector_norm(x, {last}, p), {last});
}

/// The gradient of the distances with respect to the first point of each pair, summed over the second points.
Value first_gradient(Value difference, Value length, Value gradient, double p) {
  const int last = difference.rank() - 1;
  Shape shape = difference.shape();
  shape[last] = 1;
  length = reshape(length, shape);
  Value slope = p == 0 ? constant_like(difference, 0) : ops::sign(difference);
  if (std::isinf(p)) {
    slope = select(equal(abs(difference), length), slope, 0);
  } else if (p != 0 && p != 1) {
    slope = select(equal(difference, 0), 0, slope * ops::constant_power(abs(difference) / length, p - 1));
  }
  return ops::squeeze(ops::sum(slope * reshape(gradient, shape), {last - 1}), {last - 1});
}

/// Uses a matrix product, as eager does. That is fast, but loses precision for points that are close together.
Value euclidean(const Call& c) {
  const Value a = points(c, 0);
  const int last = a.rank() - 1;
  Shape shape = a.shape();
  shape[last - 1] = points(c, 1).size(-2);
  const Value b = transpose(conform(points(c, 1), shape), last - 1, last);
  return sqrt(maximum(ops::matmul(a, b) * -2 + ops::sum(a * a, {last}) + ops::sum(b * b, {last - 1}), 0));
}

/// The row-major positions of the pairs i < j.
Value pairs_of(const Call& c, Value x) {
  require(x.rank() == 2, "it takes one matrix");
  const Value row = iota(c.builder(), x.size(0));
  return ops::true_positions(ops::unsqueeze(row, 1) < row, floor_div(x.size(0) * (x.size(0) - 1), 2));
}

Value pairwise_distances(const Call& c) {
  const Value x = points(c, 0);
  const Value pairs = pairs_of(c, x);
  const Value rows = size_value(c.builder(), max(x.size(0), 1));
  return lengths(ops::take(x, 0, pairs / rows) - ops::take(x, 0, elementwise(ScalarOp::kRem, pairs, rows)), order(c));
}

Value pairwise_gradient(const Call& c) {
  const Value x = points(c, "self");
  const auto symmetric = [&](Key key) {
    const Value zeros = broadcast_to(constant(c.builder(), x.dtype(), 0), {x.size(0) * x.size(0)});
    const Value upper = reshape(ops::put_slices(zeros, 0, pairs_of(c, x), c.tensor(key), {}), {x.size(0), x.size(0)});
    return upper + transpose(upper, 0, 1);
  };
  return first_gradient(differences(x, x), symmetric("pdist"), symmetric(0), order(c));
}

Value distance(const Call& c) {
  const Value difference = call(c, "sub.Tensor", {c.argument(0), c.argument(1)})[0];
  return forward(c, "linalg_vector_norm", {{difference}, c.argument("p")})[0];
}

constexpr Entry kEntries[] = {
    {"dist", "self, other, p=2", distance},
    {"_euclidean_dist", "x1, x2", euclidean},
    {"_cdist_forward", "x1, x2, p, compute_mode",
     [](const Call& c) { return lengths(differences(points(c, 0), points(c, 1)), order(c)); }},
    {"_cdist_backward", "grad_output, x1, x2, p, cdist",
     [](const Call& c) {
       return first_gradient(differences(points(c, 1), points(c, 2)), c.tensor("cdist"), c.tensor(0), order(c));
     }},
    {"_pdist_forward", "self, p=2", pairwise_distances},
    {"_pdist_backward", "grad_output, self, p, pdist", pairwise_gradient},
};

}  // namespace

std::span<const Entry> distance_entries() { return kEntries; }

}  // namespace fusee::aten
