// Composite layers, such as linear and matmul. PyTorch's dispatcher decomposes them, so they appear only in graphs that
// were saved before dispatch.
#include <array>
#include <limits>

#include "import/aten/promotion.h"
#include "import/aten/sizes.h"
#include "import/aten/table.h"
#include "ops/einsum.h"
#include "ops/math.h"
#include "ops/reductions.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

Shape without_last(Value x, int count) { return {x.shape().begin(), x.shape().end() - count}; }

Shape followed_by(Shape shape, std::initializer_list<Dim> more) {
  shape.insert(shape.end(), more);
  return shape;
}

Value as_rows(Value x) { return reshape(x, {numel(without_last(x, 1)), x.size(-1)}); }

/// NumPy's matmul: a vector is a row on the left and a column on the right, and the batch axes broadcast.
Value multiply(const Call& c, Value a, Value b) {
  require(a.rank() > 0 && b.rank() > 0, "it takes no tensor of rank 0");
  if (b.rank() == 1) return reshape(multiply(c, a, ops::unsqueeze(b, 1)), without_last(a, 1));
  if (b.rank() == 2)
    return reshape(call(c, "mm", {{as_rows(a)}, {b}})[0], followed_by(without_last(a, 1), {b.size(1)}));
  if (a.rank() == 1) return ops::squeeze(multiply(c, ops::unsqueeze(a, 0), b), {b.rank() - 2});
  const Shape batch = common_shape(std::array{without_last(a, 2), without_last(b, 2)});
  const auto batched = [&](Value x) {
    return Argument{
        reshape(expand(x, followed_by(batch, {x.size(-2), x.size(-1)})), {numel(batch), x.size(-2), x.size(-1)})};
  };
  return reshape(call(c, "bmm", {batched(a), batched(b)})[0], followed_by(batch, {a.size(-2), b.size(-1)}));
}

Value linear(const Call& c) {
  const Value x = c.tensor(0);
  const Value weight = c.tensor("weight");
  require(x.rank() > 0 && (weight.rank() == 1 || weight.rank() == 2), "the ranks {} and {} do not fit", x.rank(),
          weight.rank());
  const Value columns = weight.rank() == 2 ? transpose(weight, 0, 1) : weight;
  if (!c.has("bias")) return multiply(c, x, columns);
  if (weight.rank() == 1 || c.tensor("bias").rank() > 1)
    return forward(c, "add.Tensor", {{multiply(c, x, columns)}, c.argument("bias")})[0];
  require(c.tensor("bias").dtype() == x.dtype(), "the bias does not have the input's dtype");
  return reshape(call(c, "addmm", {c.argument("bias"), {as_rows(x)}, {columns}})[0],
                 followed_by(without_last(x, 1), {weight.size(0)}));
}

Value einsum(const Call& c) {
  Values operands = c.tensors("tensors");
  const DType dtype = operands[0].dtype();
  for (Value& operand : operands) {
    require(operand.dtype() == dtype, "the dtypes {} and {} differ", to_string(dtype), to_string(operand.dtype()));
    operand = ops::widen(operand);
  }
  return cast(ops::einsum(std::string(c.text("equation")), operands, with_size), dtype);
}

Value outer(const Call& c) {
  require(c.tensor(0).rank() == 1 && c.tensor(1).rank() == 1, "it takes vectors");
  return forward(c, "mul.Tensor", {{ops::unsqueeze(c.tensor(0), 1)}, c.argument(1)})[0];
}

Value cosine_similarity(const Call& c) {
  const DType dtype = float_dtype(c, {0, 1});
  std::array sides{ops::widen(cast(c.tensor(0), dtype)), ops::widen(cast(c.tensor(1), dtype))};
  const Shape shape = align_together(sides);
  require(!shape.empty(), "a tensor of rank 0 has no axes");
  const int axis = c.axis("dim", static_cast<int>(shape.size()));
  for (Value& side : sides) {
    side = broadcast_to(side, shape);
    side = side / maximum(ops::vector_norm(side, {axis}, 2), c.number("eps"));
  }
  return cast(ops::squeeze(ops::sum(sides[0] * sides[1], {axis}), {axis}), dtype);
}

/// Takes any number of batch axes, which broadcast. A bool mask is true where a query may attend to a key.
Value attention(const Call& c) {
  std::array operands{c.tensor(0), c.tensor(1), c.tensor(2)};
  int rank = 0;
  std::vector<Shape> batches;
  for (Value& x : operands) {
    require(x.rank() >= 2, "an operand has rank {}", x.rank());
    rank = std::max(rank, x.rank());
    while (x.rank() < 4) x = ops::unsqueeze(x, 0);
    batches.push_back(without_last(x, 3));
  }
  const Shape batch = common_shape(batches);
  const auto with_batch = [&](Value x, const Dim& heads, const Dim& rows, const Dim& columns) {
    return reshape(expand(x, followed_by(batch, {heads, rows, columns})), {numel(batch), heads, rows, columns});
  };
  const auto [query, key, value] = operands;
  const Dim groups = key.size(-3) == 1 ? value.size(-3) : key.size(-3);
  const Dim heads = query.size(-3) == 1 ? groups : query.size(-3);

  Argument mask;
  if (c.has("attn_mask")) {
    Value added = c.tensor("attn_mask");
    if (added.dtype() == DType::kBool)
      added = select(added, constant(c.builder(), query.dtype(), 0), -std::numeric_limits<double>::infinity());
    mask = {with_batch(added, heads, query.size(-2), key.size(-2))};
  }
  const Value y = call(c, "_scaled_dot_product_flash_attention_for_cpu",
                       {{with_batch(query, heads, query.size(-2), query.size(-1))},
                        {with_batch(key, groups, key.size(-2), key.size(-1))},
                        {with_batch(value, groups, value.size(-2), value.size(-1))},
                        c.argument("dropout_p"),
                        c.argument("is_causal"),
                        mask,
                        c.argument("scale")})[0];
  const Shape shape = followed_by(batch, {y.size(1), y.size(2), y.size(3)});
  return reshape(y, {shape.end() - rank, shape.end()});
}

Value dropout(const Call& c) {
  return c.flag("train") && !c.equals("p", 0) ? call(c, "native_dropout", {c.argument(0), c.argument(1), {true}})[0]
                                              : c.tensor(0);
}

Value other_dropout(const Call& c) {
  require(!c.flag("train") || c.equals("p", 0), "it drops elements at random; call eval() on the model first");
  return c.tensor(0);
}

constexpr Entry kEntries[] = {
    {"linear", "input, weight, bias=None", linear},
    {"matmul, linalg_matmul", "self, other", [](const Call& c) { return multiply(c, c.tensor(0), c.tensor(1)); }},
    {"einsum", "equation, tensors, path=None", einsum},
    {"outer, ger", "self, vec2", outer},
    {"cosine_similarity", "x1, x2, dim=1, eps=1e-08", cosine_similarity},
    {"scaled_dot_product_attention",
     "query, key, value, attn_mask=None, dropout_p=0, is_causal=False, scale=None, enable_gqa=False", attention},
    {"dropout", "input, p, train", dropout, Sharing::kIfUnchanged},
    {"feature_dropout, alpha_dropout, feature_alpha_dropout", "input, p, train", other_dropout, Sharing::kIfUnchanged},
};

}  // namespace

std::span<const Entry> layer_entries() { return kEntries; }

}  // namespace fusee::aten
