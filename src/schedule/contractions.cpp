#include "schedule/contractions.h"

#include <algorithm>
#include <utility>

#include "graph/convolution.h"
#include "graph/view.h"
#include "support/error.h"

namespace fusee {
namespace {

/// Whether a kernel can read at this position.
using Readable = std::function<bool(const Dim& position)>;

Readable linear_in(std::vector<Variable> variables) {
  return [variables = std::move(variables)](const Dim& position) {
    return std::ranges::all_of(variables, [&](Variable v) { return stride_along(position, v).has_value(); });
  };
}

/// Where the element of `id` at `position` is in memory: under its views if that is `readable`, else in `id` itself.
Access locate(const Graph& graph, NodeId id, const Dim& position, const Readable& readable) {
  constexpr int kMaxViews = 3;
  Access deep{id, position};
  for (int views = 0; views < kMaxViews && graph[deep.buffer].is<op::View>(); ++views) {
    const Node& view = graph[deep.buffer];
    deep = {view.operands[0], source_position(*view.as<op::View>(), deep.position)};
  }
  deep.position = without_promises(deep.position);
  return readable(deep.position) ? deep : Access{without_reshapes(graph, id), without_promises(position)};
}

/// Moves `variable` out of the position, and returns its stride.
Dim take_stride(Access& access, Variable variable) {
  const std::optional<Dim> stride = stride_along(access.position, variable);
  invariant(stride.has_value(), "a contraction's operand is not linear");
  access.position = substitute_index(access.position, variable, 0);
  return *stride;
}

Matrix matrix(const Graph& graph, NodeId id, const Dim& position) {
  Matrix result{locate(graph, id, position, linear_in({kTap, kDepth, kColumn}))};
  result.tap_stride = take_stride(result.start, kTap);
  result.depth_stride = take_stride(result.start, kDepth);
  result.column_stride = take_stride(result.start, kColumn);
  return result;
}

Matrix panels(const Graph& graph, NodeId id, const Dim& batches) {
  const Shape& shape = graph[id].type.shape;
  return {{without_reshapes(graph, id), Dim::index(kBatch, batches) * numel(std::span(shape).last(3))}};
}

MatMulKernel describe(const Graph& graph, const Node& node, const op::MatMul& matmul) {
  const Shape& a = graph[node.operands[0]].type.shape;
  const int step = op::step_elements(graph[node.operands[0]].type.dtype);
  MatMulKernel k{.dtype = node.type.dtype,
                 .step_elements = step,
                 .batches = numel(std::span(a).first(a.size() - 2)),
                 .rows = a[a.size() - 2],
                 .columns = node.type.shape.back(),
                 .depth = floor_div(a.back(), step),
                 .packed = matmul.packed_columns.has_value()};
  const Dim batch = Dim::index(kBatch, k.batches);
  const Dim row = batch * k.rows + Dim::index(kRow, k.rows);
  const Dim column = Dim::index(kColumn, k.columns);
  const Dim depth = Dim::index(kDepth, a.back());
  k.left = locate(graph, node.operands[0], row * a.back() + depth, [&](const Dim& position) {
    const std::optional<Dim> stride = stride_along(position, kDepth);
    return stride && (step == 1 || *stride == 1);
  });
  k.left_stride = take_stride(k.left, kDepth);
  k.right = k.packed ? panels(graph, node.operands[1], k.batches)
                     : matrix(graph, node.operands[1], (batch * a.back() + depth) * k.columns + column);
  k.epilogue.target.position = row * k.columns + column;
  return k;
}

MatMulKernel describe(const Graph& graph, const Node& node, const op::Conv& conv) {
  const Type& x = graph[node.operands[0]].type;
  const Shape pixels(node.type.shape.begin(), node.type.shape.end() - 1);
  const Dim& outputs = node.type.shape.back();
  const Dim group_channels = floor_div(x.shape.back(), conv.groups);
  MatMulKernel k{.dtype = node.type.dtype,
                 .batches = conv.groups,
                 .rows = numel(pixels),
                 .columns = floor_div(outputs, conv.groups),
                 .depth = group_channels,
                 .packed = conv.packed_columns.has_value()};
  Shape window;
  for (const op::WindowAxis& axis : conv.window) window.emplace_back(axis.size);
  if (has_few_channels(conv, x) && conv.window.back().before == 0 && conv.window.back().after == 0) {
    k.depth *= std::exchange(window.back(), 1);
  }
  k.taps = numel(window).constant();

  const Dim group = Dim::index(kBatch, k.batches);
  const Dim row = Dim::index(kRow, k.rows);
  const Dim column = group * k.columns + Dim::index(kColumn, k.columns);
  const Dim tap = Dim::index(kTap, k.taps);
  const Dim depth = Dim::index(kDepth, k.depth);
  const std::vector<Dim> offset = unflatten(tap, window);
  std::vector<Dim> index = unflatten(row, pixels);
  for (size_t i = 0; i < window.size(); ++i) {
    const op::WindowAxis& axis = conv.window[i];
    const Dim at = index[i + 1] * axis.stride + offset[i] * axis.dilation - axis.before;
    if (axis.before != 0 || axis.after != 0) k.left_bounds.push_back({without_promises(at), x.shape[i + 1]});
    index[i + 1] = Dim::within(at, x.shape[i + 1]);
  }
  k.skips_padding = conv.skips_padding && !k.left_bounds.empty();
  index.push_back(group * group_channels + depth);
  // Each pixel is read many times, so a transposing copy pays.
  k.left = locate(graph, node.operands[0], flatten(index, x.shape),
                  [&](const Dim& position) { return k.depth == 1 || stride_along(position, kDepth) == Dim(1); });
  k.left_stride = take_stride(k.left, kDepth);
  k.right = k.packed ? panels(graph, node.operands[1], k.batches)
                     : matrix(graph, node.operands[1], (tap * k.depth + depth) * outputs + column);
  k.epilogue.target.position = row * outputs + column;
  return k;
}

WinogradKernel describe_winograd(const Graph& graph, const Node& node, const op::Conv& conv) {
  const Shape& x = graph[node.operands[0]].type.shape;
  const Shape& y = node.type.shape;
  WinogradKernel k{.dtype = node.type.dtype,
                   .side = conv.winograd,
                   .images = x[0],
                   .vertical = {conv.window[0], x[1], y[1]},
                   .horizontal = {conv.window[1], x[2], y[2]},
                   .depth = x[3],
                   .columns = y[3],
                   .skips_padding = conv.skips_padding,
                   .input = without_reshapes(graph, node.operands[0]),
                   .weights = without_reshapes(graph, node.operands[1])};
  if (node.operands.size() == 3) k.taps = without_reshapes(graph, node.operands[2]);
  k.epilogue.target.position = Dim::index(kRow, y[0] * y[1] * y[2]) * k.columns + Dim::index(kColumn, k.columns);
  return k;
}

DepthwiseKernel describe_depthwise(const Graph& graph, const Node& node, const op::Conv& conv) {
  const Shape& x = graph[node.operands[0]].type.shape;
  const auto axis = [&](size_t i) { return ConvAxis{conv.window[i], x[i + 1], node.type.shape[i + 1]}; };
  DepthwiseKernel k{.dtype = node.type.dtype,
                    .images = x[0],
                    .vertical = conv.window.size() == 2 ? axis(0) : ConvAxis{{}, 1, 1},
                    .horizontal = axis(conv.window.size() - 1),
                    .channels = conv.groups,
                    .skips_padding = conv.skips_padding,
                    .input = without_reshapes(graph, node.operands[0]),
                    .weights = without_reshapes(graph, node.operands[1])};
  const Dim pixel = Dim::index(kRow, k.images * k.vertical.output * k.horizontal.output);
  k.epilogue.target.position = pixel * k.channels + Dim::index(kColumn, k.channels);
  return k;
}

AttentionKernel describe(const Graph& graph, const Node& node, const op::Attention& attention) {
  const Shape& q = graph[node.operands[0]].type.shape;
  const Shape& keys = graph[node.operands[1]].type.shape;
  const Shape& values = graph[node.operands[2]].type.shape;
  AttentionKernel k{.dtype = node.type.dtype,
                    .attributes = attention,
                    .batches = q[0] * q[2],
                    .queries = q[1],
                    .keys = keys[1],
                    .depth = q[3],
                    .value_width = values[3]};
  const std::vector<Dim> split = unflatten(Dim::index(kBatch, k.batches), Shape{q[0], q[2]});
  const Dim& batch = split[0];
  const Dim& head = split[1];
  const Dim group = q[2] == keys[2] ? head : Dim::within(floor_div(head, floor_div(q[2], keys[2])), keys[2]);
  const auto at = [&](const Shape& shape, Variable token, const Dim& which_head, Variable element) {
    return flatten(std::vector{batch, Dim::index(token, shape[1]), which_head, Dim::index(element, shape[3])}, shape);
  };
  k.query = locate(graph, node.operands[0], at(q, kRow, head, kDepth), linear_in({kDepth}));
  k.query_stride = take_stride(k.query, kDepth);
  k.key = matrix(graph, node.operands[1], at(keys, kColumn, group, kDepth));
  k.value = matrix(graph, node.operands[2], at(values, kDepth, group, kColumn));
  k.result.target.position = without_promises(at(node.type.shape, kRow, head, kColumn));
  return k;
}

/// All but the formulas.
Kernel describe(const Graph& graph, const Node& node) {
  if (const auto* matmul = node.as<op::MatMul>()) return {describe(graph, node, *matmul)};
  if (const auto* attention = node.as<op::Attention>()) return {describe(graph, node, *attention)};
  const op::Conv& conv = *node.as<op::Conv>();
  if (conv.winograd != 0) return {describe_winograd(graph, node, conv)};
  if (is_depthwise(conv, graph[node.operands[0]].type, node.type)) return {describe_depthwise(graph, node, conv)};
  return {describe(graph, node, conv)};
}

}  // namespace

bool is_contraction(const Node& node) {
  return node.is<op::MatMul>() || node.is<op::Conv>() || node.is<op::Attention>();
}

std::vector<NodeId> contraction_sources(const Graph& graph, NodeId id) {
  std::vector<NodeId> sources;
  describe(graph, graph[id]).for_each_buffer([&](int& buffer, Dim*) {
    if (buffer >= 0) sources.push_back(buffer);
  });
  return sources;
}

Kernel contraction_kernel(const Graph& graph, const Fusion& fusion, NodeId root, std::vector<NodeId>& nodes) {
  nodes.push_back(fusion.contraction[root]);
  const Node& node = graph[fusion.contraction[root]];
  const auto formula = [&](NodeId id, const Dim& position) {
    Lowered lowered = lower(graph, fusion, root, id, position);
    nodes.insert(nodes.end(), lowered.nodes.begin(), lowered.nodes.end());
    return std::move(lowered.formula);
  };
  const auto complete = [&](Store& store) {
    store.target.buffer = root;
    store.value = formula(root, store.target.position);
  };

  Kernel kernel = describe(graph, node);
  if (auto* matmul = std::get_if<MatMulKernel>(&kernel.body)) complete(matmul->epilogue);
  if (auto* winograd = std::get_if<WinogradKernel>(&kernel.body)) complete(winograd->epilogue);
  if (auto* depthwise = std::get_if<DepthwiseKernel>(&kernel.body)) complete(depthwise->epilogue);
  if (auto* k = std::get_if<AttentionKernel>(&kernel.body)) {
    complete(k->result);
    if (node.operands.size() == 4) {
      const Dim row = Dim::index(kBatch, k->batches) * k->queries + Dim::index(kRow, k->queries);
      k->mask = formula(node.operands[3], row * k->keys + Dim::index(kColumn, k->keys));
    }
  }
  return kernel;
}

}  // namespace fusee
