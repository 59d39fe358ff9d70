// Ops whose result's size depends on their input's values. The selection is computed at import time.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/scalar.h"
#include "import/onnx/table.h"

namespace fusee::onnx {
namespace {

using namespace ops;

Value index_table(const Call& c, const Integers& values) {
  return c.table(DType::kI64, {std::ssize(values)}, [&](int64_t i) { return values[i]; });
}

Value non_zero(const Call& c) { return coordinates(c.translation().draft().true_positions(c[0]), c[0].shape()); }

/// The input and its axis. Without one, the input is flattened.
std::pair<Value, int> along_axis(const Call& c) {
  if (!c.attribute("axis")) return {reshape(c[0], {c[0].type().numel()}), 0};
  return {c[0], axis_of(c.integer("axis"), c[0].rank())};
}

Results unique(Call& c) {
  const auto [x, axis] = along_axis(c);
  const Tensor& rows = c.translation().constants().tensor(move_axes(widen(x), axis, 0));
  const int64_t count = rows.shape[0];
  const int64_t width = count == 0 ? 0 : rows.numel() / count;
  const auto before = [&](int64_t i, int64_t j) {
    for (int64_t k = 0; k < width; ++k) {
      const Scalar a = load_scalar(rows.bytes.data(), rows.dtype, i * width + k);
      const Scalar b = load_scalar(rows.bytes.data(), rows.dtype, j * width + k);
      if (comes_before(rows.dtype, a, b)) return true;
      if (comes_before(rows.dtype, b, a)) return false;
    }
    return false;
  };
  std::map<int64_t, Integers, decltype(before)> equal_rows(before);  // Keyed by the first row of a group.
  for (int64_t i = 0; i < count; ++i) equal_rows[i].push_back(i);
  std::vector<Integers> groups;
  for (auto& [first, members] : equal_rows) groups.push_back(std::move(members));
  if (!c.flag("sorted", true)) std::ranges::sort(groups);

  Integers firsts;
  Integers counts;
  Integers inverse(count);
  for (const Integers& members : groups) {
    for (const int64_t member : members) inverse[member] = std::ssize(firsts);
    firsts.push_back(members[0]);
    counts.push_back(std::ssize(members));
  }
  const Value indices = index_table(c, firsts);
  return {take(x, axis, indices), indices, index_table(c, inverse), index_table(c, counts)};
}

struct Box {
  Box(std::span<const double> numbers, bool centred) {
    for (int axis = 0; axis < 2; ++axis) {
      const auto a = static_cast<float>(numbers[axis]);
      const auto b = static_cast<float>(numbers[axis + 2]);
      low[axis] = centred ? a - b / 2 : std::min(a, b);
      high[axis] = centred ? a + b / 2 : std::max(a, b);
    }
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  /// The intersection over the union.
  float overlap(const Box& other) const {
    float shared = 1;
    for (int axis = 0; axis < 2; ++axis)
      shared *= std::max(std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]), 0.0F);
    return shared > 0 ? shared / (area() + other.area() - shared) : 0;
  }

  std::array<float, 2> low{};
  std::array<float, 2> high{};
};

Value non_max_suppression(const Call& c) {
  const std::vector<double> corners = c.reals(0);
  const std::vector<double> scores = c.reals(1);
  const int64_t batches = fix(c.ranked(1, 3, 3).size(0));
  const int64_t classes = fix(c[1].size(1));
  const int64_t count = fix(c[1].size(2));
  require(c[0].shape() == Shape{batches, count, 4}, "the boxes do not fit the scores");
  const int64_t most = c.has(2) ? c.integers(2).at(0) : 0;
  const double most_overlap = c.has(3) ? c.reals(3).at(0) : 0;
  const std::optional<double> threshold = c.has(4) ? std::optional(c.reals(4).at(0)) : std::nullopt;

  Integers selected;
  for (int64_t line = 0; count > 0 && line < batches * classes; ++line) {
    const auto score = [&](int64_t box) { return scores[line * count + box]; };
    Integers order(count);
    std::iota(order.begin(), order.end(), 0);
    std::erase_if(order,
                  [&](int64_t box) { return std::isnan(score(box)) || (threshold && score(box) <= *threshold); });
    std::ranges::stable_sort(order, std::greater(), score);
    std::vector<Box> kept;
    for (const int64_t index : order) {
      if (std::ssize(kept) >= most) break;
      const Box box(std::span<const double>{corners}.subspan(4 * (line / classes * count + index)),
                    c.flag("center_point_box"));
      if (std::ranges::any_of(kept, [&](const Box& other) { return box.overlap(other) > most_overlap; })) continue;
      kept.push_back(box);
      selected.insert(selected.end(), {line / classes, line % classes, index});
    }
  }
  return reshape(index_table(c, selected), {std::ssize(selected) / 3, 3});
}

}  // namespace

Entries selection_entries() {
  return {
      {"NonZero", kPlain, non_zero},
      {"Compress", kPlain,
       [](Call& c) {
         const auto [x, axis] = along_axis(c);
         return take(x, axis, c.translation().draft().true_positions(c[1]));
       }},
      {"Unique", kPlain, unique},
      {"NonMaxSuppression", kPlain, non_max_suppression},
  };
}

}  // namespace fusee::onnx
