// Ops whose result's size depends on their input's values.
#include "ops/selection.h"

#include "import/onnx/table.h"

namespace fusee::onnx {
namespace {

using namespace ops;

/// The input and its axis. Without one, the input is flattened.
std::pair<Value, int> along_axis(const Call& c) {
  if (!c.attribute("axis")) return {reshape(c[0], {c[0].type().numel()}), 0};
  return {c[0], axis_of(c.integer("axis"), c[0].rank())};
}

Results unique(Call& c) {
  const auto [x, axis] = along_axis(c);
  const Values found = c.draft().select({move_axes(x, axis, 0)}, [&](const Values& rows) {
    const Distinct distinct = distinct_rows(rows[0], {.sorted = c.flag("sorted", true)});
    return Values{distinct.firsts, distinct.inverse, distinct.counts};
  });
  return {take(x, axis, found[0]), found[0], found[1], found[2]};
}

Value non_max_suppression(const Call& c) {
  const Value scores = c.ranked(1, 3, 3);
  const Value boxes =
      c.with_size(c.with_size(c.with_size(c.ranked(0, 3, 3), 0, scores.size(0)), 1, scores.size(2)), 2, 4);
  const Value a = slice(boxes, 2, 0, 2);
  const Value b = slice(boxes, 2, 2, 2);
  const bool centred = c.flag("center_point_box");
  const auto limit = [&](size_t i, DType dtype) { return c.has(i) ? cast(scalar(c[i]), dtype) : c.number(dtype, 0); };
  const Values operands{centred ? a - b / 2 : minimum(a, b),
                        centred ? a + b / 2 : maximum(a, b),
                        scores,
                        limit(2, DType::kI64),
                        limit(3, boxes.dtype()),
                        limit(4, scores.dtype())};
  return c.draft().select(operands, [&](const Values& x) {
    return Values{suppress_overlaps(x[0], x[1], x[2], {x[3], x[4], c.has(4) ? x[5] : Value()})};
  })[0];
}

}  // namespace

Entries selection_entries() {
  return {
      {"NonZero", kPlain, [](Call& c) { return coordinates(c.draft().true_positions(c[0]), c[0].shape()); }},
      {"Compress", kPlain,
       [](Call& c) {
         const auto [x, axis] = along_axis(c);
         return take(x, axis, c.draft().true_positions(c[1]));
       }},
      {"Unique", kPlain, unique},
      {"NonMaxSuppression", kWide, non_max_suppression},
  };
}

}  // namespace fusee::onnx
