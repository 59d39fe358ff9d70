// The CUDA back end, as the portable stages see it.
#pragma once

#include "cuda/runtime/gpu.h"
#include "tune/device.h"

namespace fusee::cuda {

/// The kernels and their default configs are the same for every GPU. Only assembling, running and timing use this one.
class Backend final : public tune::Device {
 public:
  Backend(int ordinal, std::vector<int64_t> hints) : gpu_(Gpu::get(ordinal)), hints_(std::move(hints)) {}

  std::span<const int64_t> hints() const override { return hints_; }
  std::span<const Pass> passes() const override;

  Kernel kernel_for(RowLoops loops) const override;
  Kernel kernel_for(const KernelRequest& request) const override;
  bool reduces_columns(const Graph& graph, const Node& node) const override;
  void join_kernels(Grouping& /*grouping*/, const Graph& /*graph*/, const FusionPolicy& /*policy*/) const override {}

  double cost_of(const Stage& stage, const Dim& rows) const override;
  bool worth_sharing_rows(const Stage& stage, const Dim& rows, const RowLoops& alone) const override;
  bool worth_repeating(const Repetition& repetition) const override;
  bool worth_reading_once(const Dim& bytes, const Dim& rows) const override;
  int64_t hinted_work(const Kernel& kernel) const override;
  double estimated_seconds(int64_t work, const Traffic& traffic) const override;

  void set_default_config(Kernel& kernel) const override;
  std::vector<Kernel> shortlist(const Kernel& kernel) const override;
  std::vector<Kernel> neighbours(const Kernel& kernel) const override;
  void fit_step(Step& step, const Kernel& kernel) const override;

  std::string name() const override { return gpu_.name(); }
  std::shared_ptr<const fusee::Executable> load(const Program& program) const override;
  std::optional<tune::Footprint> footprint(const Kernel& kernel) const override;
  tune::Code generate(const Kernel& kernel) const override;
  tune::CodeListing list_code(const Kernel& kernel, const std::string& name) const override;
  std::unique_ptr<tune::Timer> timer_for(const Schedule& schedule, std::span<const void* const> inputs,
                                         Threads threads) const override;

 private:
  const Gpu& gpu_;
  std::vector<int64_t> hints_;
};

}  // namespace fusee::cuda
