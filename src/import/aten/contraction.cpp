// Matrix products, convolution and attention.
#include <algorithm>
#include <cmath>

#include "import/aten/promotion.h"
#include "import/aten/quantization.h"
#include "import/aten/sizes.h"
#include "import/aten/table.h"
#include "ops/attention.h"
#include "ops/contractions.h"
#include "ops/math.h"
#include "ops/random.h"
#include "ops/transposed_convolution.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

/// The matrix product of arguments `first` and `first + 1`. A vector is a row on the left and a column on the right.
Value product(const Call& c, int first, int left_rank, int right_rank) {
  Value a = factor(c, first, left_rank);
  Value b = factor(c, first + 1, right_rank);
  if (const Value narrow = narrow_right_side(c.tensor(first + 1))) b = narrow;
  Shape result(a.shape().begin(), a.shape().end() - 1);
  if (right_rank > 1) result.push_back(b.size(-1));
  if (left_rank == 1) a = ops::unsqueeze(a, 0);
  if (right_rank == 1) b = ops::unsqueeze(b, 1);
  Shape right = a.shape();
  right.end()[-2] = a.size(-1);
  right.back() = b.size(-1);
  return reshape(ops::matmul(a, conform(b, right)), result);
}

template <int kLeftRank, int kRightRank>
Value multiply(const Call& c) {
  return cast(product(c, 0, kLeftRank, kRightRank), c.tensor(0).dtype());
}

/// Computes beta * self + alpha * (a @ b). With a beta of 0, even a NaN in self is ignored.
template <int kLeftRank, int kRightRank>
Value multiply_add(const Call& c) {
  require(!c.equals("alpha", 0), "with an alpha of 0, whether NaN is kept depends on the BLAS library");
  const auto scaled = [&](Value x, Key key) { return c.equals(key, 1) ? x : x * c.checked_operand(key, x.dtype()); };
  Value y = scaled(product(c, 1, kLeftRank, kRightRank), "alpha");
  const Value self = align(c.tensor(0), y.shape());
  if (!c.equals("beta", 0)) y = y + scaled(ops::widen(self), "beta");
  return cast(y, c.tensor(0).dtype());
}

/// The padding is a list, "valid" or "same".
std::vector<op::WindowAxis> window_of(const Call& c, Value weight) {
  const int count = weight.rank() - 2;
  const std::vector<int64_t> strides = c.integers("stride", count);
  const std::vector<int64_t> dilations = c.integers("dilation", count);
  const bool named = c.is<std::string>("padding");
  std::vector<Dim> padding = named ? std::vector<Dim>(1) : c.sizes("padding");
  if (padding.size() == 1) padding.resize(count, Dim(padding[0]));
  require(std::ssize(padding) == count, "the padding does not fit the window");
  std::vector<op::WindowAxis> window;
  for (int i = 0; i < count; ++i) {
    require(weight.size(i + 2).is_constant(), "the window's size is symbolic");
    op::WindowAxis axis{weight.size(i + 2).constant(), strides[i], dilations[i], padding[i], padding[i]};
    if (named && c.text("padding") == "same") {
      const Dim total = axis.span() - 1;
      axis.before = floor_div(total, 2);
      axis.after = total - axis.before;
    }
    window.push_back(axis);
  }
  return window;
}

/// The input may lack its batch axis.
Value convolve(const Call& c, bool transposed) {
  const int rank = c.tensor("weight").rank();
  require(rank >= 3, "the weight has rank {}", rank);
  const Value weight = factor(c, "weight", rank);
  const int64_t groups = c.integer("groups");
  std::vector<op::WindowAxis> window = window_of(c, weight);

  const bool batched = c.tensor(0).rank() != rank - 1;
  Value x = batched ? factor(c, 0, rank) : ops::unsqueeze(factor(c, 0, rank - 1), 0);
  const Dim channels = transposed ? weight.size(0) : weight.size(1) * groups;
  require(channels != 0, "the input has no channels");
  x = with_size(x, 1, channels);
  const Dim outputs = transposed ? weight.size(1) * groups : weight.size(0);
  const Value bias = c.has("bias") ? conform(factor(c, "bias", 1), {outputs}) : Value();
  if (transposed) {
    const std::vector<int64_t> extra = c.integers("output_padding", window.size());
    for (size_t i = 0; i < window.size(); ++i) window[i].after = window[i].after - extra[i];
  }
  const Value y = transposed ? ops::transposed_convolution(x, weight, bias, window, groups)
                             : ops::convolution(x, weight, bias, window, groups);
  return cast(batched ? y : ops::squeeze(y, {0}), c.tensor(0).dtype());
}

Value convolution(const Call& c) { return convolve(c, c.flag("transposed")); }

/// Rewrites the query's number of heads as a multiple of `groups`. PyTorch has checked that it is one.
Value in_groups(Value query, const Dim& groups) {
  return with_size(query, 1, floor_div(query.size(1), groups) * groups);
}

/// The operands of attention, which its gradient takes too.
struct Heads : ops::TrainedAttention {
  explicit Heads(const Call& c) : TrainedAttention{{.causal = c.flag("is_causal")}} {
    key = factor(c, "key", 4);
    query = in_groups(factor(c, "query", 4), key.size(1));
    key = conform(key, {query.size(0), key.size(1), key.size(2), query.size(3)});
    value = conform(factor(c, "value", 4), {key.size(0), key.size(1), key.size(2), c.tensor("value").size(3)});

    const Shape scores{query.size(0), query.size(1), query.size(2), key.size(2)};
    if (c.has("attn_mask")) {
      mask = float_tensor(c, "attn_mask");
      require(mask.rank() == 2 || mask.rank() == 4, "the mask has rank {}, not 2 or 4", mask.rank());
      mask = align(cast(mask, query.dtype()), scores);
    }
    if (c.has("seed")) {
      const double kept = 1 - c.number("dropout_p");
      require(kept > 0 && kept <= 1, "it is given no probability");
      const Value stays = ops::Random(c.tensor("seed")).uniform(scores, DType::kF32) < kept;
      dropout = select(stays, constant(c.builder(), query.dtype(), 1 / kept), 0);
    } else {
      require(c.equals("dropout_p", 0), "it has dropout");
    }
    if (c.has("scale")) {
      options.scale = c.number("scale");
    } else if (query.size(3).is_constant()) {
      options.scale = 1 / std::sqrt(static_cast<double>(query.size(3).constant()));
    } else {
      query_scale = ops::rsqrt(ops::size_as(c.builder(), query.size(3), query.dtype()));
      query = query * query_scale;
    }
  }

  Value query_scale;  ///< The factor already applied to the query. Empty if the scale is a constant.
};

/// The second result is kept for the gradient. Inference does not read it, and so gets a node without it.
Values attention(const Call& c) {
  const Heads h(c);
  const auto [result, log_totals] = ops::attention_with_log_totals(h);
  return {cast(h.dropout ? result : ops::attention(h.query, h.key, h.value, h.mask, h.options), c.tensor(0).dtype()),
          log_totals};
}

Values attention_gradients(const Call& c) {
  const Heads h(c);
  const Shape shape{h.query.size(0), h.query.size(1), h.query.size(2), h.value.size(3)};
  const Value log_totals = conform(cast(c.tensor("logsumexp"), h.query.dtype()), {shape[0], shape[1], shape[2]});
  auto [query, key, value] =
      ops::attention_gradients(h, conform(factor(c, "out", 4), shape), log_totals, conform(factor(c, 0, 4), shape));
  const DType dtype = c.tensor(0).dtype();
  return {cast(h.query_scale ? query * h.query_scale : query, dtype), cast(key, dtype), cast(value, dtype)};
}

/// The products of a batch are one, with a longer inner axis.
Value sum_of_products(const Call& c) {
  const Value a = c.tensor("batch1");
  const Value b = c.tensor("batch2");
  require(a.rank() == 3 && b.rank() == 3, "it takes batches of matrices");
  const Dim inner = a.size(0) * a.size(2);
  const Value right = reshape(conform(b, {a.size(0), a.size(2), b.size(2)}), {inner, b.size(2)});
  return forward(c, "addmm",
                 {c.argument(0),
                  {reshape(transpose(a, 0, 1), {a.size(1), inner})},
                  {right},
                  c.argument("beta"),
                  c.argument("alpha")})[0];
}

/// The product of three tensors, each with axes of size 1 put in, summed over some axes.
Value trilinear(const Call& c) {
  const int rank = c.tensor(0).rank() + static_cast<int>(c.sizes("expand1").size());
  const ops::Axes summed = c.axes("sumdim", rank);
  require(rank <= 26, "the rank {} is too high", rank);
  const auto letters_without = [&](const ops::Axes& absent) {
    std::string letters;
    for (int axis = 0; axis < rank; ++axis) {
      if (std::ranges::count(absent, axis) == 0) letters += static_cast<char>('a' + axis);
    }
    return letters;
  };
  const std::string equation =
      fmt::format("{},{},{}->{}", letters_without(c.axes(3, rank)), letters_without(c.axes(4, rank)),
                  letters_without(c.axes(5, rank)), letters_without(summed));
  return forward(c, "einsum", {{equation}, list_of(Values{c.tensor(0), c.tensor(1), c.tensor(2)})})[0];
}

constexpr Entry kEntries[] = {
    {"dot", "self, tensor", multiply<1, 1>},
    {"vdot", "self, other", multiply<1, 1>},
    {"mv", "self, vec", multiply<2, 1>},
    {"mm", "self, mat2", multiply<2, 2>},
    {"bmm", "self, mat2", multiply<3, 3>},
    {"addmv", "self, mat, vec, beta=1, alpha=1", multiply_add<2, 1>},
    {"addmm", "self, mat1, mat2, beta=1, alpha=1", multiply_add<2, 2>},
    {"baddbmm", "self, batch1, batch2, beta=1, alpha=1", multiply_add<3, 3>},
    {"addbmm", "self, batch1, batch2, beta=1, alpha=1", sum_of_products},
    {"_trilinear", "i1, i2, i3, expand1, expand2, expand3, sumdim, unroll_dim=1", trilinear},
    {"convolution", "input, weight, bias, stride, padding, dilation, transposed, output_padding, groups", convolution},
    {"conv1d, conv2d, conv3d", "input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1", convolution},
    {"conv1d.padding, conv2d.padding, conv3d.padding",
     "input, weight, bias=None, stride=1, padding=valid, dilation=1, groups=1", convolution},
    {"conv_transpose1d, conv_transpose2d.input, conv_transpose3d.input",
     "input, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1",
     [](const Call& c) { return convolve(c, true); }},
    {"_scaled_dot_product_flash_attention_for_cpu",
     "query, key, value, dropout_p=0, is_causal=False, attn_mask=None, scale=None", attention},
    {"_scaled_dot_product_flash_attention_for_cpu_backward",
     "grad_out, query, key, value, out, logsumexp, dropout_p, is_causal, attn_mask=None, scale=None",
     attention_gradients},
    // PyTorch's own ops take no dropout on a CPU. These are defined in python/fusee/_backend/attention_dropout.py.
    {"fusee.attention_with_dropout.default", "query, key, value, seed, dropout_p, is_causal, attn_mask, scale",
     attention},
    {"fusee.attention_with_dropout_backward.default",
     "grad_out, query, key, value, out, logsumexp, seed, dropout_p, is_causal, attn_mask, scale", attention_gradients},
};

}  // namespace

std::span<const Entry> contraction_entries() { return kEntries; }

}  // namespace fusee::aten
