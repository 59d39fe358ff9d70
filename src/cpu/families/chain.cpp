#include "cpu/families/chain.h"

#include <array>
#include <string>

namespace fusee::cpu {
namespace {

using Product = std::optional<MatMulKernel> ChainKernel::*;
constexpr std::array<Product, 2> kProducts = {&ChainKernel::before, &ChainKernel::after};

/// The product `before` or `after`, narrowed to one row of an image, which is what a task runs.
MatMulKernel one_row_of(const ChainKernel& chain, Product product) {
  MatMulKernel row = *(chain.*product);
  row.rows = product == &ChainKernel::before ? chain.depthwise.horizontal.input : chain.depthwise.horizontal.output;
  return row;
}

/// Adds the chain with one part changed, as `search` would change that part for one row of an image.
void add_changed_parts(Variants<ChainKernel>& variants, const auto& search) {
  const ChainKernel& chain = variants.kernel;
  const CostModel alone = variants.costs.for_one_thread();
  Variants<DepthwiseKernel> middles{chain.depthwise, alone};
  search(middles);
  for (const DepthwiseKernel& middle : middles.found) variants.add().depthwise.config = middle.config;
  for (const Product product : kProducts) {
    if (!(chain.*product)) continue;
    const MatMulKernel row = one_row_of(chain, product);
    Variants<MatMulKernel> rows{row, alone};
    search(rows);
    for (const MatMulKernel& changed : rows.found) (variants.add().*product)->config = changed.config;
  }
}

}  // namespace

ChainKernel::Scratch ChainKernel::scratch() const {
  const DepthwiseKernel& k = depthwise;
  ScratchLayout regions;
  regions.take(max(max(before ? before->scratch().end : 0, after ? after->scratch().end : 0), k.scratch_bytes()));
  const Dim ring_stride = padded_stride(k.horizontal.input * k.channels, k.dtype);
  return {.ring = regions.take(before ? k.vertical.window.span() * ring_stride * size_of(k.dtype) : 0),
          .ring_stride = ring_stride,
          .row = regions.take(after ? k.horizontal.output * k.channels * size_of(after->dtype) : 0),
          .end = regions.end()};
}

Dim ChainKernel::work(const CostModel& costs) const {
  return (before ? before->work(costs) : 0) + depthwise.work(costs) + (after ? after->work(costs) : 0);
}

void ChainKernel::count(TrafficCounter& counter) const {
  if (before) before->count(counter);
  depthwise.count(counter);
  if (after) after->count(counter);
}

/// A semicolon comes before each part but the first.
void ChainKernel::visit_config(const ConfigVisitor& visitor) {
  std::string gap;
  const ConfigVisitor after_gap{
      [&](std::string_view prefix, int64_t& value) { visitor.visit(std::exchange(gap, "").append(prefix), value); }};
  if (before) before->visit_config(after_gap);
  gap = before ? "; " : "";
  depthwise.visit_config(after_gap);
  gap = "; ";
  if (after) after->visit_config(after_gap);
}

bool ChainKernel::has_valid_config() const {
  return (!before || before->has_valid_config()) && depthwise.has_valid_config() &&
         (!after || after->has_valid_config());
}

void ChainKernel::set_default_config(const CostModel& costs) {
  for (const Product product : kProducts) {
    if (!(this->*product)) continue;
    MatMulKernel row = one_row_of(*this, product);
    row.set_default_config(costs.for_one_thread());
    row.config.prefetch = false;  // The weights stay in the cache from row to row.
    (this->*product)->config = row.config;
  }
  depthwise.set_default_config(costs);
}

void ChainKernel::add_shortlist(Variants<ChainKernel>& variants) const {
  add_changed_parts(variants, [](auto& part) { part.kernel.add_shortlist(part); });
}

void ChainKernel::add_neighbours(Variants<ChainKernel>& variants) const {
  add_changed_parts(variants, [](auto& part) { part.kernel.add_neighbours(part); });
}

}  // namespace fusee::cpu
