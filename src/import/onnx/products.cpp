// Matrix products and Einsum.
#include <algorithm>

#include "import/onnx/table.h"
#include "ops/einsum.h"

namespace fusee::onnx {
namespace {

using namespace ops;

Value einsum_of(const Call& c) {
  const Attribute* given = c.attribute("equation");
  return einsum(std::string(given ? given->texts.at(0) : ""), c.all(),
                [&](Value x, int axis, const Dim& size) { return c.with_size(x, axis, size); });
}

Value grouped_matmul(const Call& c) {
  const Value x = c.ranked(0, 2, 2);
  const Value groups = c.ranked(2, 2, 2);
  const Value weights = c.flag("transB") ? transpose(c.ranked(1, 3, 3), 1, 2) : c.ranked(1, 3, 3);
  const Value result = squeeze(multiply_matrices(c, unsqueeze(unsqueeze(x, 1), 1), take(weights, 0, groups)), {2});
  return c.has(3) ? result + take(c.ranked(3, 2, 2), 0, groups) : result;
}

}  // namespace

Value multiply_matrices(const Call& c, Value a, Value b, const std::function<Value(Value, Value)>& multiply) {
  require(a.rank() > 0 && b.rank() > 0, "it takes no scalars");
  if (a.rank() == 1) {
    const Value product = multiply_matrices(c, unsqueeze(a, 0), b, multiply);
    return squeeze(product, {std::max(product.rank() - 2, 0)});
  }
  if (b.rank() == 1) return squeeze(multiply_matrices(c, a, unsqueeze(b, 1), multiply), {a.rank() - 1});
  std::array sides{c.with_size(a, a.rank() - 1, b.size(-2)), b};
  c.align(sides, 2);
  const auto batch_of = [](Value x) { return Shape(x.shape().begin(), x.shape().end() - 2); };
  const Shape batch = broadcast_shapes(batch_of(sides[0]), batch_of(sides[1]));
  for (Value& side : sides) {
    Shape shape = batch;
    shape.insert(shape.end(), {side.size(-2), side.size(-1)});
    side = broadcast_to(side, shape);
  }
  return multiply(sides[0], sides[1]);
}

Value gemm(const Call& c) {
  const auto side = [&](size_t i, const char* flag) {
    const Value x = c.ranked(i, i == 0 ? 1 : 2, i == 0 ? kMaxRank : 2);
    return c.flag(flag) && x.rank() > 1 ? transpose(x, x.rank() - 2, x.rank() - 1) : x;
  };
  const Value product = multiply_matrices(c, side(0, "transA"), side(1, "transB"));
  const double alpha = c.real("alpha", 1);
  const double beta = c.has(2) ? c.real("beta", 1) : 0;
  // Integers that are scaled are truncated once, at the end.
  const bool scales_integers = !is_float(product.dtype()) && (alpha != 1 || (beta != 1 && beta != 0));
  const auto times = [&](Value x, double factor) {
    if (scales_integers) x = cast(x, DType::kF64);
    return factor == 1 ? x : x * factor;
  };
  if (beta == 0) return cast(times(product, alpha), product.dtype());
  std::array terms{times(product, alpha), times(c[2], beta)};
  c.align(terms);
  return cast(terms[0] + terms[1], product.dtype());
}

Entries product_entries() {
  return {
      {"MatMul", kWide, [](Call& c) { return multiply_matrices(c, c[0], c[1]); }},
      {"Gemm", kWide, gemm},
      {"Einsum", kWide, einsum_of},
      {"GroupedMatMul", kWide, grouped_matmul},
  };
}

}  // namespace fusee::onnx
