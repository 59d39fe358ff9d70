// Grid sampling, and the ops that scatter by the indices of a max pool: unpooling and the pool's gradient.
#include "ops/sampling.h"

#include "import/aten/promotion.h"
#include "import/aten/sizes.h"
#include "import/aten/table.h"
#include "ops/indexing.h"
#include "ops/pull_back.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

struct Sampler {
  Sampler(const Call& c, int rank) : x(factor(c, "input", rank)), grid(factor(c, "grid", rank)) {
    const int64_t filter = c.integer("interpolation_mode");
    const int64_t padding = c.integer("padding_mode");
    require(filter >= 0 && filter < (rank == 4 ? 3 : 2) && padding >= 0 && padding < 3, "a mode is unknown");
    require(numel(std::span(x.shape()).subspan(2)) != 0, "a spatial axis is empty");
    sampling = {static_cast<ops::GridSampling::Filter>(filter), static_cast<ops::GridSampling::Padding>(padding),
                c.flag("align_corners")};
    Shape shape = grid.shape();
    shape.front() = x.size(0);
    shape.back() = rank - 2;
    grid = conform(grid, shape);
  }

  Value x;
  Value grid;
  ops::GridSampling sampling;
};

template <int kRank>
Value grid_sample(const Call& c) {
  const Sampler s(c, kRank);
  return cast(ops::grid_sample(s.x, s.grid, s.sampling), c.tensor(0).dtype());
}

template <int kRank>
Values grid_sample_gradients(const Call& c) {
  const Sampler s(c, kRank);
  const Value g = factor(c, 0, kRank);
  const Value of_x = ops::pull_back(s.x, g, [&](Value x) { return ops::grid_sample(x, s.grid, s.sampling); });
  const Value of_grid = ops::pull_back(s.grid, g, [&](Value grid) { return ops::grid_sample(s.x, grid, s.sampling); });
  return {cast(of_x, c.tensor(0).dtype()), cast(of_grid, c.tensor(0).dtype())};
}

/// Scatters the first argument into zeros whose last axes have the shape `plane`. The argument `indices` holds each
/// element's row-major position within its plane.
Value into_planes(const Call& c, const Shape& plane, std::optional<ReduceKind> reduction) {
  const Value x = c.tensor(0);
  const int first = x.rank() - static_cast<int>(plane.size());
  require(first == 1 || first == 2, "rank {} does not fit {} spatial axes", x.rank(), plane.size());
  // Scatter with the channels last, which is the layout that convolutions produce.
  const Dim batch = first == 2 ? x.size(0) : 1;
  const Dim& channels = x.size(first - 1);
  const auto channels_last = [&](Value y) {
    return transpose(reshape(y, {batch, channels, numel(std::span(x.shape()).subspan(first))}), 1, 2);
  };
  const Value places = ops::checked_index(conform(c.tensor("indices"), x.shape()), numel(plane));
  const Value zeros = broadcast_to(constant(c.builder(), x.dtype(), 0), {batch, numel(plane), channels});
  Shape shape(x.shape().begin(), x.shape().begin() + first);
  shape.insert(shape.end(), plane.begin(), plane.end());
  return reshape(transpose(ops::put_along(zeros, 1, channels_last(places), channels_last(x), reduction), 1, 2), shape);
}

Value unpool(const Call& c) { return into_planes(c, c.sizes("output_size"), std::nullopt); }

template <int kCount>
Value max_pool_gradient(const Call& c) {
  const Shape& shape = c.tensor("self").shape();
  require(shape.size() > kCount, "rank {} does not fit {} spatial axes", shape.size(), kCount);
  return into_planes(c, {shape.end() - kCount, shape.end()}, ReduceKind::kSum);
}

constexpr std::string_view kSampler = "input, grid, interpolation_mode, padding_mode, align_corners";
constexpr std::string_view kSamplerGradients =
    "grad_output, input, grid, interpolation_mode, padding_mode, align_corners, output_mask";
constexpr std::string_view kPoolGradient =
    "grad_output, self, kernel_size, stride, padding, dilation, ceil_mode, indices";

constexpr Entry kEntries[] = {
    {"grid_sampler", kSampler,
     [](const Call& c) { return c.tensor(0).rank() == 5 ? grid_sample<5>(c) : grid_sample<4>(c); }},
    {"grid_sampler_2d", kSampler, grid_sample<4>},
    {"grid_sampler_3d", kSampler, grid_sample<5>},
    {"grid_sampler_2d_backward", kSamplerGradients, grid_sample_gradients<4>},
    {"grid_sampler_3d_backward", kSamplerGradients, grid_sample_gradients<5>},
    {"max_unpool2d", "self, indices, output_size", unpool},
    {"max_unpool3d", "self, indices, output_size, stride, padding", unpool},
    {"max_pool2d_with_indices_backward", kPoolGradient, max_pool_gradient<2>},
    {"max_pool3d_with_indices_backward", kPoolGradient, max_pool_gradient<3>},
    {"adaptive_max_pool2d_backward", "grad_output, self, indices", max_pool_gradient<2>},
    {"adaptive_max_pool3d_backward", "grad_output, self, indices", max_pool_gradient<3>},
};

}  // namespace

std::span<const Entry> sampling_entries() { return kEntries; }

}  // namespace fusee::aten
