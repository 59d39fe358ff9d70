#include "cpu/families/depthwise.h"

#include <algorithm>

#include "cpu/convolution.h"

namespace fusee::cpu {
namespace {

DepthwiseKernel describe(const KernelRequest& request, const op::Conv& conv) {
  const Shape& x = request.operand_type(0).shape;
  const auto axis = [&](size_t i) { return ConvAxis{conv.window[i], x[i + 1], request.node().type.shape[i + 1]}; };
  DepthwiseKernel k{.dtype = request.node().type.dtype,
                    .images = x[0],
                    .vertical = conv.window.size() == 2 ? axis(0) : ConvAxis{{}, 1, 1},
                    .horizontal = axis(conv.window.size() - 1),
                    .channels = conv.groups,
                    .skips_padding = conv.skips_padding,
                    .input = request.dense_operand(0),
                    .weights = request.dense_operand(1)};
  const Dim pixel = Dim::index(kRow, k.images * k.vertical.output * k.horizontal.output);
  k.epilogue = request.store_result(pixel * k.channels + Dim::index(kColumn, k.channels));
  return k;
}

}  // namespace

std::optional<Kernel> depthwise_kernel(const KernelRequest& request) {
  const auto* conv = request.node().as<op::Conv>();
  if (!conv || !is_depthwise(*conv, request.operand_type(0), request.node().type)) return std::nullopt;
  return kernel_of(describe(request, *conv));
}

Dim DepthwiseKernel::work(const CostModel& costs) const {
  return costs.multiply_adds(outputs() * 4 * vertical.window.size * horizontal.window.size, dtype);
}

void DepthwiseKernel::count(TrafficCounter& counter) const {
  const double results = counter.size(outputs());
  const double taps = counter.size(vertical.window.size * horizontal.window.size);
  counter.flops += 2 * results * taps;
  counter.touch(input, results * taps);
  counter.touch(weights, counter.size(channels) * taps);
  counter.count(epilogue, results);
}

void DepthwiseKernel::visit_config(const ConfigVisitor& visitor) {
  visitor("pixels=", config.pixels);
  visitor(" block=", config.channel_block);
}

bool DepthwiseKernel::has_valid_config() const {
  return is_between(config.pixels, 1, 16) && is_block(config.channel_block, panel_width(dtype));
}

void DepthwiseKernel::set_default_config(const CostModel& costs) {
  constexpr int64_t kMostChannels = 256;
  // Registers hold the sums, one row of the filter and a pixel.
  const int64_t most = std::clamp<int64_t>(costs.target.vector_registers - horizontal.window.size - 2, 4, 8);
  const Dim& width = horizontal.output;
  config.pixels = static_cast<int>(width.is_constant() ? even_part(costs.hinted(width), most) : most);
  config.channel_block = even_part(channels, kMostChannels, panel_width(dtype));
}

void DepthwiseKernel::add_shortlist(Variants<DepthwiseKernel>& variants) const {
  for (const int64_t size : variants.costs.nearby_blocks(config.pixels, horizontal.output, 1)) {
    variants.add().config.pixels = static_cast<int>(size);
  }
}

void DepthwiseKernel::add_neighbours(Variants<DepthwiseKernel>& variants) const {
  add_shortlist(variants);
  for (const int64_t size : variants.costs.nearby_blocks(config.channel_block, channels, panel_width(dtype))) {
    variants.add().config.channel_block = size;
  }
}

}  // namespace fusee::cpu
