#pragma once

#include <functional>
#include <span>
#include <vector>

#include "plan/target.h"
#include "schedule/kernel.h"

namespace fusee {

/// Every choice that affects only speed. It knows the ISA and the hints, but not the CPU's model.
class CostModel {
 public:
  CostModel(const Target& target, int threads, std::vector<int64_t> hints)
      : target_(target), threads_(threads), hints_(std::move(hints)) {}

  const Target& target() const { return target_; }
  int threads() const { return threads_; }
  std::span<const int64_t> hints() const { return hints_; }
  CostModel for_one_thread() const { return {target_, 1, hints_}; }
  /// At least 1.
  int64_t hinted(const Dim& size) const;

  /// For all the rows, on one thread.
  double cycles(const Stage& stage, const Dim& rows) const;

  /// Whether to run `stage` in a kernel of so many rows, with others, rather than as `alone`.
  bool worth_sharing_rows(const Stage& stage, const Dim& rows, const LoopKernel& alone) const;

  /// Whether siblings that share so many rows gain from reading an input of this size only once.
  bool worth_reading_once(const Dim& bytes, const Dim& rows) const;

  /// Whether to run `product` row by row with a depthwise convolution.
  bool worth_chaining(const MatMulKernel& product, const DepthwiseKernel& depthwise, bool comes_before) const;

  /// Gives the kernel its default config.
  void configure(Kernel& kernel) const;
  /// The few register tiles that suit a product of this size best, in order.
  std::vector<Tile> rank_tiles(DType dtype, const Dim& rows, const Dim& columns, int64_t most_rows = 12) const;
  /// Sets the row and column blocks, for the kernel's tile and depth block and for so many times the usual cache.
  /// Returns the cycles that the kernel then takes.
  double choose_blocks(MatMulKernel& kernel, double cache_scale = 1) const;
  double choose_blocks(WinogradKernel& kernel, double cache_scale = 1) const;

  /// For Step::work.
  Dim work(const Kernel& kernel) const;

  /// The rows to size blocks and tiles for. A small hint must not make them too small for the calls that follow.
  int64_t planned(const Dim& rows) const;

 private:
  double cycles_per_row(const Stage& stage) const;
  std::vector<Tile> usual_tiles(DType dtype, const Dim& rows, const Dim& columns) const;
  template <class Product>
  void choose_tile(Product& kernel, const Dim& rows) const;
  /// Sets the blocks for which `task_cycles` gives the least time in all, and returns that time.
  template <class Product>
  double cheapest_blocks(Product& kernel, const Dim& batches, const Dim& rows,
                         const std::function<double(int64_t rows, int64_t columns)>& task_cycles) const;
  void configure(LoopKernel& kernel) const;
  void configure(MatMulKernel& kernel) const;
  void configure(WinogradKernel& kernel) const;
  void configure(DepthwiseKernel& kernel) const;
  void configure(ChainKernel& kernel) const;
  void configure(AttentionKernel& kernel) const;
  void configure(ScatterKernel& /*kernel*/) const {}
  void configure(SortKernel& /*kernel*/) const {}

  Target target_;
  int threads_;
  std::vector<int64_t> hints_;
};

/// The lanes that fill one register with the formula's widest value, counting 64-bit indices as 32.
int natural_lanes(const Formula& formula, const Target& target);

}  // namespace fusee
