// The CPU back end, as the portable stages see it.
#pragma once

#include "cpu/cost_model.h"
#include "tune/device.h"

namespace fusee::cpu {

class Backend final : public tune::Device {
 public:
  /// `threads` is the number of threads that the program will probably run on.
  Backend(const Target& target, int threads, std::vector<int64_t> hints) : costs_{target, threads, std::move(hints)} {}

  const Target& target() const { return costs_.target; }

  std::span<const int64_t> hints() const override { return costs_.hints; }
  std::span<const Pass> passes() const override;

  Kernel kernel_for(RowLoops loops) const override;
  Kernel kernel_for(const KernelRequest& request) const override;
  bool reduces_columns(const Graph& graph, const Node& node) const override;
  void join_kernels(Grouping& grouping, const Graph& graph, const FusionPolicy& policy) const override;

  double cost_of(const Stage& stage, const Dim& rows) const override;
  bool worth_sharing_rows(const Stage& stage, const Dim& rows, const RowLoops& alone) const override;
  bool worth_repeating(const Repetition& repetition) const override { return repetition.cost.from_parameters <= 2; }
  bool worth_reading_once(const Dim& bytes, const Dim& rows) const override;
  int64_t hinted_work(const Kernel& kernel) const override;
  double estimated_seconds(int64_t work, const Traffic& traffic) const override;

  void set_default_config(Kernel& kernel) const override;
  std::vector<Kernel> shortlist(const Kernel& kernel) const override;
  std::vector<Kernel> neighbours(const Kernel& kernel) const override;
  void fit_step(Step& step, const Kernel& kernel) const override;

  std::string name() const override;
  std::shared_ptr<const Executable> load(const Program& program) const override;
  tune::Code generate(const Kernel& kernel) const override;
  tune::CodeListing list_code(const Kernel& kernel, const std::string& name) const override;
  std::unique_ptr<tune::Timer> timer_for(const Schedule& schedule, std::span<const void* const> inputs,
                                         Threads threads) const override;

 private:
  CostModel costs_;
};

}  // namespace fusee::cpu
