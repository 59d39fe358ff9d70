// Quantised weights, matmul, convolution and attention in the interpreter. Sums are in f64, and are rounded once.
#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>

#include "graph/interpreter_ops.h"
#include "graph/scalar.h"
#include "support/error.h"

namespace fusee::reference {
namespace {

using Reals = std::vector<double>;

constexpr std::string_view kPacked = "weights must be unpacked before they are interpreted";

Reals widen(const Tensor& tensor) {
  if (tensor.dtype == DType::kF32) return {tensor.data<float>(), tensor.data<float>() + tensor.numel()};
  if (tensor.dtype == DType::kF64) return {tensor.data<double>(), tensor.data<double>() + tensor.numel()};
  Reals values;
  for (int64_t i = 0; i < tensor.numel(); ++i) {
    values.push_back(std::get<double>(convert(load_scalar(tensor.bytes.data(), tensor.dtype, i), DType::kF64)));
  }
  return values;
}

void narrow(const Reals& values, Tensor& result) {
  if (result.dtype == DType::kF32) {
    std::ranges::transform(values, result.data<float>(), [](double value) { return static_cast<float>(value); });
  } else if (result.dtype == DType::kI32) {
    std::ranges::transform(values, result.data<uint32_t>(),
                           [](double value) { return static_cast<uint32_t>(static_cast<int64_t>(value)); });
  } else {
    std::ranges::copy(values, result.data<double>());
  }
}

void add_scaled(double* sums, double scale, const double* row, int64_t count) {
  for (int64_t i = 0; i < count; ++i) sums[i] += scale * row[i];
}

/// From [rows, groups * columns] to [groups, rows, columns].
Reals split_groups(const Tensor& weights, int64_t groups, int64_t columns) {
  const Reals source = widen(weights);
  Reals result;
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t start = group * columns; start < std::ssize(source); start += groups * columns) {
      result.insert(result.end(), source.begin() + start, source.begin() + start + columns);
    }
  }
  return result;
}

/// Computes a contraction with `pairs`: runs `multiply` in f64 on the low and on the high i16 halves, and adds the two.
/// Sums of such products are exact in f64.
void by_halves(Operands operands, Tensor& result, const std::function<void(Operands, Tensor&)>& multiply) {
  std::ranges::fill(result.bytes, std::byte{0});
  for (const int shift : {0, 16}) {
    const auto half = [&](const Tensor& pairs) {
      Tensor values = Tensor::zeros(DType::kF64, pairs.shape);
      std::transform(pairs.data<uint32_t>(), pairs.data<uint32_t>() + pairs.numel(), values.data<double>(),
                     [&](uint32_t pair) { return static_cast<int16_t>(pair >> shift); });
      return values;
    };
    const Tensor left = half(*operands[0]);
    const Tensor right = half(*operands[1]);
    Tensor sums = Tensor::zeros(DType::kF64, result.shape);
    multiply(std::array{&left, &right}, sums);
    for (int64_t i = 0; i < result.numel(); ++i) {
      result.data<uint32_t>()[i] += static_cast<uint32_t>(static_cast<int64_t>(sums.data<double>()[i]));
    }
  }
}

/// Applies op::MatMul::left_block, in f32.
void round_to_bytes(Reals& values, int64_t block) {
  for (auto first = values.begin(); first != values.end(); first += block) {
    const std::span part(first, block);
    float largest = 0;
    for (const double value : part) largest = std::max(largest, static_cast<float>(std::abs(value)));
    if (!std::ranges::all_of(part, [](double value) { return std::isfinite(value); })) largest = NAN;
    const float inverse = std::isfinite(127 / largest) ? 127 / largest : 0;
    for (double& value : part) value = double{std::nearbyint(static_cast<float>(value) * inverse)} * (largest / 127);
  }
}

/// Turns scores into weights that sum to 1, and returns the logarithm of their denominator. Returns nothing for a row
/// that gives zeros, whatever the values.
std::optional<double> softmax(const op::Attention& attention, Reals& scores) {
  constexpr double kHidden = -std::numeric_limits<double>::infinity();
  const bool hidden = std::ranges::all_of(scores, [](double score) { return score == kHidden; });
  if (scores.empty() || (hidden && !attention.plain_softmax)) return std::nullopt;
  const double largest = std::ranges::max(scores);
  double total = 0;
  for (double& score : scores) total += score = std::exp(score - largest);
  for (double& score : scores) score = attention.nan_guard && std::isnan(total) ? 0 : score / total;
  return largest + std::log(total);
}

}  // namespace

void dequantize(const op::Dequantize& dequantize, Operands operands, Tensor& result) {
  invariant(!dequantize.packed_rows, kPacked);
  if (dequantize.bits == 16) return narrow(widen(*operands[0]), result);
  const int bits = dequantize.bits;
  const Reals scales = widen(*operands[1]);
  const Reals zeros = operands.size() > 2 ? widen(*operands[2]) : Reals(scales.size(), 1 << (bits - 1));
  for (int64_t i = 0, count = result.numel(); i < count; ++i) {
    const int code = operands[0]->data<uint8_t>()[i * bits / 8] >> (i * bits % 8) & ((1 << bits) - 1);
    const int64_t block = i / dequantize.block;
    result.data<float>()[i] = static_cast<float>(code - zeros[block]) * static_cast<float>(scales[block]);
  }
}

void matmul(const op::MatMul& matmul, Operands operands, Tensor& result) {
  invariant(!matmul.packed_columns, kPacked);
  if (operands[0]->dtype == DType::kI32) {
    return by_halves(operands, result, [&](Operands halves, Tensor& sums) { reference::matmul(matmul, halves, sums); });
  }
  const int64_t columns = result.shape.back();
  const int64_t rows = result.shape.rbegin()[1];
  const int64_t depth = operands[0]->shape.back();
  const int64_t batch = result.numel() / (rows * columns);
  Reals a = widen(*operands[0]);
  if (matmul.left_block != 0) round_to_bytes(a, matmul.left_block);
  const Reals b = widen(*operands[1]);
  Reals sums(result.numel());
  for (int64_t row = 0; row < batch * rows; ++row) {
    for (int64_t k = 0; k < depth; ++k) {
      add_scaled(&sums[row * columns], a[row * depth + k], &b[(row / rows * depth + k) * columns], columns);
    }
  }
  narrow(sums, result);
}

void conv(const op::Conv& conv, Operands operands, std::span<const int64_t> sizes, Tensor& result) {
  invariant(!conv.packed_columns, kPacked);
  if (conv.pairs && result.dtype == DType::kI32) {
    return by_halves(operands, result,
                     [&](Operands halves, Tensor& sums) { reference::conv(conv, halves, sizes, sums); });
  }
  const std::vector<int64_t>& input_shape = operands[0]->shape;
  const int64_t channels = input_shape.back() / conv.groups;
  const int64_t columns = result.shape.back() / conv.groups;
  const Reals x = widen(*operands[0]);
  const double padding = operands.size() > 2 ? widen(*operands[2])[0] : 0;
  const Reals w = split_groups(*operands[1], conv.groups, columns);
  std::vector<int64_t> window;
  std::vector<int64_t> before;
  for (const op::WindowAxis& axis : conv.window) {
    window.push_back(axis.size);
    before.push_back(axis.before.evaluate(sizes));
  }
  const int64_t taps = channels == 0 ? 0 : product(window);
  const std::span<const int64_t> pixels = std::span(result.shape).first(window.size() + 1);

  Reals sums(result.numel());
  std::vector<int64_t> pixel(pixels.size());
  std::vector<int64_t> tap(window.size());
  for (int64_t p = 0, count = product(pixels); p < count; ++p, next_index(pixel, pixels)) {
    for (int64_t t = 0; t < taps; ++t, next_index(tap, window)) {
      int64_t source = pixel[0];
      bool inside = true;
      for (size_t i = 0; inside && i < window.size(); ++i) {
        const int64_t at = pixel[i + 1] * conv.window[i].stride + tap[i] * conv.window[i].dilation - before[i];
        inside = at >= 0 && at < input_shape[i + 1];
        if (inside) source = source * input_shape[i + 1] + at;
      }
      if (!inside && conv.skips_padding) continue;
      for (int64_t group = 0; group < conv.groups; ++group) {
        for (int64_t c = 0; c < channels; ++c) {
          const double value = inside ? x[(source * conv.groups + group) * channels + c] : padding;
          add_scaled(&sums[(p * conv.groups + group) * columns], value,
                     &w[((group * taps + t) * channels + c) * columns], columns);
        }
      }
    }
  }
  narrow(sums, result);
}

void attention(const op::Attention& attention, Operands operands, Tensor& result) {
  invariant(attention.chunk == 0, "attention must be whole again before it is interpreted");
  const int64_t queries = operands[0]->shape[1];
  const int64_t heads = operands[0]->shape[2];
  const int64_t rows = operands[0]->shape[0] * queries * heads;
  const int64_t width = operands[2]->shape[3];
  const int64_t keys = operands[1]->shape[1];
  const int64_t groups = operands[1]->shape[2];
  const int64_t depth = operands[1]->shape[3];
  const Reals q = widen(*operands[0]);
  const Reals k = widen(*operands[1]);
  const Reals v = widen(*operands[2]);
  const Reals mask = attention.has_mask(operands.size()) ? widen(*operands[3]) : Reals();
  const Reals sinks = attention.sinks ? widen(*operands[attention.sinks_operand(operands.size())]) : Reals();
  const Reals dropout = attention.dropout ? widen(*operands.back()) : Reals();

  Reals sums(result.numel());
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t head = row % heads;
    const int64_t query = row / heads % queries;
    const int64_t batch = row / heads / queries;
    const int64_t score_row = (batch * heads + head) * queries + query;
    int64_t first = 0;
    int64_t end = attention.causal ? std::min(keys, query + 1) : keys;
    if (attention.bounded) {
      const int64_t* bounds = operands[attention.bounds_operand(operands.size())]->data<int64_t>() + row / heads * 2;
      first = std::clamp<int64_t>(bounds[0], 0, end);
      end = std::clamp(bounds[1], first, end);
    }
    const auto key_row = [&](int64_t key) { return (batch * keys + first + key) * groups + head / (heads / groups); };
    Reals scores(end - first);
    for (int64_t key = 0; key < std::ssize(scores); ++key) {
      for (int64_t d = 0; d < depth; ++d) scores[key] += q[row * depth + d] * k[key_row(key) * depth + d];
      scores[key] *= attention.scale;
      if (attention.cap != 0) scores[key] = attention.cap * std::tanh(scores[key] / attention.cap);
      if (!mask.empty()) scores[key] += mask[score_row * keys + first + key];
    }
    if (attention.sinks) scores.push_back(sinks[head]);
    const std::optional<double> log_total = softmax(attention, scores);
    if (!log_total) continue;
    if (attention.log_totals) sums[rows * width + score_row] = *log_total;
    if (attention.sinks) std::fill_n(&sums[row * width], width, 0 * scores.back());
    for (int64_t key = 0; key < end - first; ++key) {
      const double weight = scores[key] * (attention.dropout ? dropout[score_row * keys + key] : 1);
      add_scaled(sums.data() + row * width, weight, v.data() + key_row(key) * width, width);
    }
  }
  narrow(sums, result);
}

void attention_gradient(const op::AttentionGradient& attributes, Operands operands, Tensor& result) {
  const int64_t batches = operands[0]->shape[0];
  const int64_t queries = operands[0]->shape[1];
  const int64_t heads = operands[0]->shape[2];
  const int64_t depth = operands[0]->shape[3];
  const int64_t keys = operands[1]->shape[1];
  const int64_t groups = operands[1]->shape[2];
  const int64_t width = operands[2]->shape[3];
  const Reals q = widen(*operands[0]);
  const Reals k = widen(*operands[1]);
  const Reals v = widen(*operands[2]);
  const Reals given = widen(*operands[3]);
  const Reals log_totals = widen(*operands[4]);
  const Reals along_results = widen(*operands[5]);
  const Reals mask = attributes.has_mask(operands.size()) ? widen(*operands[op::AttentionGradient::kMask]) : Reals();
  const Reals dropout = attributes.dropout ? widen(*operands.back()) : Reals();

  Reals sums(result.numel());
  double* const of_keys = sums.data() + q.size();
  double* const of_values = of_keys + batches * keys * heads * depth;
  for (int64_t row = 0; row < batches * queries * heads; ++row) {
    const int64_t head = row % heads;
    const int64_t query = row / heads % queries;
    const int64_t batch = row / heads / queries;
    const int64_t score_row = (batch * heads + head) * queries + query;
    for (int64_t key = 0; key < (attributes.causal ? std::min(keys, query + 1) : keys); ++key) {
      const int64_t shared_row = (batch * keys + key) * groups + head / (heads / groups);
      const int64_t own_row = (batch * keys + key) * heads + head;
      double score = 0;
      double of_weight = 0;
      for (int64_t d = 0; d < depth; ++d) score += q[row * depth + d] * k[shared_row * depth + d];
      for (int64_t e = 0; e < width; ++e) of_weight += given[row * width + e] * v[shared_row * width + e];
      score = score * attributes.scale + (mask.empty() ? 0 : mask[score_row * keys + key]);
      const double weight = std::exp(std::min(score - log_totals[score_row], 0.0));
      const double kept = dropout.empty() ? 1 : dropout[score_row * keys + key];
      const double of_score = weight * (of_weight * kept - along_results[score_row]) * attributes.scale;
      add_scaled(sums.data() + row * depth, of_score, k.data() + shared_row * depth, depth);
      add_scaled(of_keys + own_row * depth, of_score, q.data() + row * depth, depth);
      add_scaled(of_values + own_row * width, weight * kept, given.data() + row * width, width);
    }
  }
  narrow(sums, result);
}

}  // namespace fusee::reference
