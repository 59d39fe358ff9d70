#include "graph/view.h"

#include <algorithm>

#include "testing/graphs.h"
#include "testing/random.h"

namespace fusee::test {
namespace {

using Positions = std::vector<int64_t>;

/// The operand's position for each of the view's elements, by the definition of a view.
Positions positions_of(const op::View& view, std::span<const int64_t> sizes) {
  Positions positions{view.offset.evaluate(sizes)};
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    Positions longer;
    const int64_t size = view.shape[axis].evaluate(sizes);
    const int64_t stride = view.strides[axis].evaluate(sizes);
    for (const int64_t start : positions) {
      for (int64_t i = 0; i < size; ++i) longer.push_back(start + i * stride);
    }
    positions = std::move(longer);
  }
  return positions;
}

Dim any_size(Random& random) {
  return random.pick<Dim>({1, 2, 2, 3, 4, 6, Dim::symbol(0), Dim::symbol(1), Dim::symbol(0) + 1});
}

/// A view of a tensor of `shape`, which it may first regroup. At some sizes it reaches outside.
op::View any_view(Shape shape, Random& random) {
  if (random.chance(0.4)) {
    Shape regrouped{1};
    for (const int axis : random.permutation(static_cast<int>(shape.size()))) {
      if (random.chance(0.5)) regrouped.emplace_back(1);
      regrouped.back() *= shape[axis];
    }
    shape = regrouped;
  }
  const std::vector<Dim> strides = dense_strides(shape);
  std::vector<int> order = random.permutation(static_cast<int>(shape.size()));
  if (random.chance(0.5)) std::ranges::sort(order);
  op::View view;
  const auto add = [&](const Dim& size, const Dim& stride, const Dim& start) {
    view.shape.push_back(size);
    view.strides.push_back(stride);
    view.offset += start;
  };
  for (const int axis : order) {
    const Dim& size = shape[axis];
    const Dim& stride = strides[axis];
    switch (random.below(10)) {
      case 0: add(size, -stride, (size - 1) * stride); break;
      case 1: add(ceil_div(size, 2), 2 * stride, 0); break;
      case 2: add(size - 1, stride, stride); break;
      case 3: add(floor_div(size, 2), 2 * stride, 0), add(2, stride, 0); break;
      case 4: add(size - 1, stride, 0), add(2, stride, 0); break;
      case 5: add(any_size(random), 0, (size - 1) * stride); break;
      case 6: add(any_size(random), random.between(-1, 3), random.between(0, 5)); break;
      default: add(size, stride, 0);
    }
  }
  return view;
}

std::string describe(const op::View& view) {
  return fmt::format("shape={} strides={} offset={}", to_string(view.shape), to_string(view.strides),
                     to_string(view.offset));
}

bool has_negative_size(const op::View& view, std::span<const int64_t> sizes) {
  return std::ranges::any_of(evaluate(view.shape, sizes), [](int64_t size) { return size < 0; });
}

TEST(View, ComposingKeepsEveryElement) {
  int composed = 0;
  for (const uint64_t seed : seeds(3000)) {
    Random random(seed);
    Shape shape(random.between(0, 3));
    for (Dim& size : shape) size = any_size(random);
    const op::View inner = any_view(shape, random);
    const op::View outer = any_view(inner.shape, random);
    const std::optional<op::View> both = compose(outer, inner);
    if (!both) continue;
    ++composed;
    for (int64_t code = 0; code < 16; ++code) {
      const std::vector<int64_t> sizes{code % 4, code / 4};
      if (has_negative_size(inner, sizes) || has_negative_size(outer, sizes)) continue;
      const Positions sources = positions_of(inner, sizes);
      Positions expected = positions_of(outer, sizes);
      if (!std::ranges::all_of(expected, [&](int64_t i) { return i >= 0 && i < std::ssize(sources); })) continue;
      for (int64_t& position : expected) position = sources[position];
      ASSERT_EQ(positions_of(*both, sizes), expected)
          << "seed " << seed << ", sizes " << sizes[0] << ", " << sizes[1] << "\ninner " << describe(inner)
          << "\nouter " << describe(outer) << "\nboth " << describe(*both);
    }
  }
  EXPECT_GT(composed, 0);
}

TEST(View, SourcePositionFindsEveryElement) {
  for (const uint64_t seed : seeds(300)) {
    Random random(seed);
    const op::View view = any_view({any_size(random), any_size(random), any_size(random)}, random);
    const Dim source = source_position(view, Dim::index(0, numel(view.shape)));
    for (const std::vector<int64_t>& sizes : {Positions{1, 1}, Positions{1, 3}, Positions{3, 2}}) {
      const Positions expected = positions_of(view, sizes);
      for (int64_t i = 0; i < std::ssize(expected); ++i) {
        ASSERT_EQ(substitute_index(source, 0, i).evaluate(sizes), expected[i])
            << "seed " << seed << ": " << describe(view);
      }
    }
  }
}

TEST(View, ComposesWhatModelsDo) {
  const Dim n = Dim::symbol(0);
  const op::View transposed{{4, n}, {1, 4}};
  EXPECT_EQ(compose({{n, 4}, {1, n}}, transposed), (op::View{{n, 4}, {4, 1}}));
  EXPECT_EQ(compose({{2, 2, n}, {2 * n, n, 1}}, transposed), (op::View{{2, 2, n}, {2, 1, 4}}));
  EXPECT_EQ(compose({{4 * n}, {1}}, transposed), std::nullopt);
  EXPECT_TRUE(is_reshape({{n, 1, 4}, {4, 0, 1}}, 4 * n));
  EXPECT_FALSE(is_reshape(transposed, 4 * n));
}

}  // namespace
}  // namespace fusee::test
