// The passes that write attention, convolution and partial sorts with the ops that the GPU has kernels for.
#include <algorithm>
#include <numeric>

#include "cuda/passes.h"
#include "graph/data_sizes.h"
#include "ops/attention.h"
#include "ops/views.h"
#include "passes/operand_forms.h"
#include "passes/rewrite.h"
#include "support/error.h"

namespace fusee::cuda {
namespace {

/// The windows of x for a result of `shape`, as [pixels, taps * channels of a group, groups]. Padding is `fill`, or
/// zeros.
Value windows_of(Value x, const op::Conv& conv, const Shape& shape, Value fill = {}) {
  const size_t spatial = conv.window.size();
  std::vector<Dim> before(x.rank());
  std::vector<Dim> after(x.rank());
  for (size_t i = 0; i < spatial; ++i) {
    before[i + 1] = conv.window[i].before;
    after[i + 1] = conv.window[i].after;
  }
  const Value padded = pad(x, before, after, fill ? fill : constant(x.builder(), x.dtype(), int64_t{0}));
  const std::vector<Dim> strides = dense_strides(padded.shape());
  op::View windows{{shape.begin(), shape.end() - 1}, {strides.begin(), strides.end() - 1}};
  const Dim pixels = numel(windows.shape);
  const Dim channels = floor_div(x.size(-1), conv.groups);
  Dim depth = channels;
  for (size_t i = 0; i < spatial; ++i) {
    const op::WindowAxis& axis = conv.window[i];
    windows.strides[i + 1] *= axis.stride;
    windows.shape.emplace_back(axis.size);
    windows.strides.push_back(strides[i + 1] * axis.dilation);
    depth *= axis.size;
  }
  windows.shape.insert(windows.shape.end(), {channels, conv.groups});
  windows.strides.insert(windows.strides.end(), {1, channels});
  return reshape(view(padded, windows), {pixels, depth, conv.groups});
}

/// A filter [taps..., channels, outputs] whose vectors a product can copy. In PyTorch's layout the taps are innermost.
Value with_whole_vectors(Value w) {
  const Value narrow = before_widening(w);
  const Value source = narrow ? narrow : w;
  const std::vector<Dim> strides = as_view(source).strides;
  if (strides.back() == 1 || strides[strides.size() - 2] == 1) return w;
  std::vector<int> outputs_first(w.rank());
  std::iota(outputs_first.begin(), outputs_first.end(), 0);
  std::vector<int> outputs_last = outputs_first;
  std::ranges::rotate(outputs_first, outputs_first.end() - 1);
  std::ranges::rotate(outputs_last, outputs_last.begin() + 1);
  return permute(cast(stored(permute(source, outputs_first)), w.dtype()), outputs_last);
}

/// A depthwise filter that neighbouring threads read at neighbouring addresses.
Value with_outputs_innermost(Value w) {
  const Value narrow = before_widening(w);
  // For fewer taps, the copy would take longer than it saves.
  constexpr int64_t kFewTaps = 9;
  const bool stays =
      as_view(narrow ? narrow : w).strides.back() == 1 || provably_le(w.type().numel(), kFewTaps * w.size(-1));
  return stays ? w : stored(w);
}

Value convolution_by_parts(const op::Conv& conv, Value x, Value w, Value fill, const Shape& shape) {
  // A product can take half types as they are, if it can see their casts.
  const Value narrow = before_widening(x);
  const Value windows = narrow ? windows_of(narrow, conv, shape) : windows_of(x, conv, shape, fill);
  const bool is_reduction = conv.skips_padding || (!conv.pairs && conv.groups > 1 && w.size(-2) == 1);
  const Value weights = reshape(is_reduction ? with_outputs_innermost(w) : with_whole_vectors(w),
                                {windows.size(1), conv.groups, floor_div(w.size(-1), conv.groups)});
  if (is_reduction) {
    Value products = ops::unsqueeze(cast(windows, x.dtype()), 3) * weights;
    if (conv.skips_padding) {
      const Value everywhere = broadcast_to(constant(x.builder(), DType::kBool, int64_t{1}), x.shape());
      products = select(ops::unsqueeze(windows_of(everywhere, conv, shape), 3), products, 0.0);
    }
    return reshape(reduce(ReduceKind::kSum, products, {1}), shape);
  }
  const Value left = cast(permute(windows, {2, 0, 1}), x.dtype());
  return reshape(transpose(x.builder().add(op::MatMul{.pairs = conv.pairs}, {left, transpose(weights, 0, 1)}), 0, 1),
                 shape);
}

}  // namespace

Graph spell_out_attention(const Graph& graph) {
  return rewrite(graph, [](const Site& site) {
    if (const auto* gradient = site.node.as<op::AttentionGradient>()) return ops::by_parts(*gradient, site.operands);
    const auto* attention = site.node.as<op::Attention>();
    return attention ? ops::by_parts(*attention, site.operands) : Value();
  });
}

Graph spell_out_convolutions(const Graph& graph) {
  return rewrite(graph, [](const Site& site) {
    const auto* conv = site.node.as<op::Conv>();
    const Value fill = site.operands.size() > 2 ? site.operands[2] : Value();
    return conv ? convolution_by_parts(*conv, site.operands[0], site.operands[1], fill, site.node.type.shape) : Value();
  });
}

bool is_selection(const Node& node) { return needs_phase(node) || (node.is<op::Sort>() && node.as<op::Sort>()->first); }

Graph spell_out_selections(const Graph& graph) {
  require<Unsupported>(!has_phases(graph), "a graph with sizes from data runs only on a CPU");
  return rewrite(graph, [](const Site& site) -> Value {
    if (!is_selection(site.node)) return {};
    const Value order = site.builder.add(op::Sort{site.node.as<op::Sort>()->descending}, site.operands);
    return slice(order, order.rank() - 1, 0, site.node.type.shape.back());
  });
}

}  // namespace fusee::cuda
