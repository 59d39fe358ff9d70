#include "ops/einsum.h"

#include <algorithm>
#include <cctype>

#include "graph/infer.h"
#include "ops/contractions.h"
#include "ops/reductions.h"
#include "support/error.h"

namespace fusee::ops {
namespace {

/// An operand, with a label for each axis. An ellipsis has labels below any letter, counted from its end.
struct Labelled {
  Value value;
  std::string labels;

  bool has(char label) const { return labels.find(label) != std::string::npos; }

  /// The value with each group of labels merged into one axis. The groups together must list all its labels.
  Value grouped(std::initializer_list<std::string> groups) const {
    Axes order;
    Shape shape;
    for (const std::string& group : groups) {
      for (const char label : group) order.push_back(static_cast<int>(labels.find(label)));
      shape.push_back(numel(sizes(group)));
    }
    return reshape(permute(value, order), shape);
  }

  Shape sizes(const std::string& wanted) const {
    Shape shape;
    for (const char label : wanted) shape.push_back(value.shape().at(labels.find(label)));
    return shape;
  }

  /// Sums over the labels that are not `needed`.
  void keep(const std::string& needed) {
    Axes axes = axis_range(0, value.rank());
    std::erase_if(axes, [&](int axis) { return needed.find(labels[axis]) != std::string::npos; });
    value = squeeze(sum(value, axes), axes);
    std::erase_if(labels, [&](char label) { return needed.find(label) == std::string::npos; });
  }
};

std::string expanded(std::string term, int ellipsis_axes) {
  const size_t dots = term.find("...");
  require(std::ranges::count_if(term, [](unsigned char c) { return std::isalpha(c) == 0; }) ==
                  (dots == std::string::npos ? 0 : 3) &&
              ellipsis_axes >= 0,
          "the term '{}' does not fit its tensor", term);
  std::string labels;
  for (int i = ellipsis_axes; i > 0; --i) labels += static_cast<char>(i);
  return dots == std::string::npos ? term : term.replace(dots, 3, labels);
}

/// A label that repeats takes the diagonal.
Labelled labelled(Value x, const std::string& term) {
  const std::string labels = expanded(term, x.rank() + 3 - static_cast<int>(term.size()));
  require(std::ssize(labels) == x.rank(), "the term '{}' does not fit rank {}", term, x.rank());
  const std::vector<Dim> strides = dense_strides(x.shape());
  Labelled result;
  op::View diagonal;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!result.has(labels[axis])) {
      result.labels += labels[axis];
      diagonal.shape.push_back(x.size(axis));
      diagonal.strides.emplace_back(0);
    }
    const size_t place = result.labels.find(labels[axis]);
    require(diagonal.shape[place] == x.size(axis), "the axes of one label differ in size");
    diagonal.strides[place] += strides[axis];
  }
  result.value = view(x, diagonal);
  return result;
}

Labelled contract(const Conform& conform, Labelled a, Labelled b, const std::string& needed) {
  a.keep(needed + b.labels);
  b.keep(needed + a.labels);
  std::string batch;
  std::string rows;
  std::string depth;
  std::string columns;
  for (const char label : b.labels) columns += a.has(label) ? "" : std::string(1, label);
  for (const char label : a.labels) {
    const bool stays = needed.find(label) != std::string::npos;
    if (!b.has(label)) {
      rows += label;
      continue;
    }
    (stays ? batch : depth) += label;
    Shape left = a.value.shape();
    Shape right = b.value.shape();
    const int place = static_cast<int>(b.labels.find(label));
    Dim& size = left[a.labels.find(label)];
    if (size == 1) size = right[place];
    if (right[place] != 1) b.value = conform(b.value, place, size);
    right[place] = size;
    a.value = broadcast_to(a.value, left);
    b.value = broadcast_to(b.value, right);
  }
  Shape shape = a.sizes(batch + rows);
  std::ranges::copy(b.sizes(columns), std::back_inserter(shape));
  return {reshape(matmul(a.grouped({batch, rows, depth}), b.grouped({batch, depth, columns})), shape),
          batch + rows + columns};
}

}  // namespace

Value einsum(std::string equation, std::span<const Value> inputs, const Conform& conform) {
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::vector<Labelled> operands;
  std::string all;
  for (std::string rest = equation.substr(0, arrow) + ","; !rest.empty(); rest.erase(0, rest.find(',') + 1)) {
    require(operands.size() < inputs.size(), "the equation has more terms than its {} inputs", inputs.size());
    all += operands.emplace_back(labelled(inputs[operands.size()], rest.substr(0, rest.find(',')))).labels;
  }
  require(operands.size() == inputs.size(), "the equation has {} terms for {} inputs", operands.size(), inputs.size());
  int ellipsis_axes = 0;
  for (const char label : all) ellipsis_axes = label <= kMaxRank ? std::max<int>(ellipsis_axes, label) : ellipsis_axes;
  std::string once = equation;
  std::erase_if(once, [&](unsigned char label) {
    return std::isalpha(label) == 0 || std::ranges::count(equation, static_cast<char>(label)) > 1;
  });
  std::ranges::sort(once);
  const std::string output =
      expanded(arrow == std::string::npos ? fmt::format("...{}", once) : equation.substr(arrow + 2), ellipsis_axes);

  Labelled result = operands[0];
  for (size_t i = 1; i < operands.size(); ++i) {
    std::string needed = output;
    for (size_t later = i + 1; later < operands.size(); ++later) needed += operands[later].labels;
    result = contract(conform, result, operands[i], needed);
  }
  result.keep(output);
  Axes order;
  for (const char label : output) order.push_back(static_cast<int>(result.labels.find(label)));
  return permute(result.value, order);
}

}  // namespace fusee::ops
