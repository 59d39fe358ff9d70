#include "cuda/backend.h"

#include <algorithm>
#include <array>

#include "codegen/assemble.h"
#include "cuda/families/loop.h"
#include "cuda/families/matmul.h"
#include "cuda/families/reordering.h"
#include "cuda/families/scan.h"
#include "cuda/passes.h"
#include "cuda/runtime/executable.h"
#include "cuda/timer.h"
#include "passes/passes.h"
#include "support/float_mode.h"
#include "support/trace.h"

namespace fusee::cuda {
namespace {

constexpr auto kPasses = std::to_array<Pass>({
    {"spell_out_attention", spell_out_attention, is_any<op::Attention, op::AttentionGradient>},
    {"spell_out_selections", spell_out_selections, is_selection},
    {"fold_batch_norm", fold_batch_norm, is_any<op::Conv>},
    {"spell_out_convolutions", spell_out_convolutions, is_any<op::Conv>},
    {"shape_products", shape_products, is_any<op::MatMul>},
    {"order_sums", order_sums, is_any<op::Reduce>},
    {"keep_weights_on_device", keep_weights_on_device},
});

// Of a typical GPU.
constexpr double kLaunchSeconds = 2e-6;
constexpr double kInstructionsPerSecond = 1e13;
constexpr double kBytesPerSecond = 1.5e12;

/// A kernel of whole rows needs about so many for every multiprocessor to get some.
constexpr int64_t kManyRows = 64;

KernelImage assemble_kernel(const Kernel& kernel, std::string_view name, codegen::Listing* listing = nullptr) {
  const FloatModeScope default_mode;  // LLVM folds some constants with the host's arithmetic.
  trace::Span span("emit");
  const auto is_in_memory = [](const Kernel::Buffer& buffer) { return !buffer.scratch_offset; };
  Emitter e(Target::of(Isa::kSm80), fmt::format("fusee_{}", name),
            static_cast<int>(std::ranges::count_if(kernel.buffers, is_in_memory)));
  Scope scope(e, kernel);
  body_of(kernel).emit(scope, kernel);
  end_gpu_kernel(e, body_of(kernel).block_threads());
  span.next("llvm");
  return assemble(e, listing);
}

}  // namespace

std::span<const Pass> Backend::passes() const { return kPasses; }

Kernel Backend::kernel_for(RowLoops loops) const {
  if (loops.stages[0].kind == Stage::Kind::kScan) return scan_kernel(std::move(loops));
  return loop_kernel(std::move(loops));
}

Kernel Backend::kernel_for(const KernelRequest& request) const {
  if (request.node().is<op::Scatter>()) return scatter_kernel(request);
  if (request.node().is<op::Sort>()) return sort_kernel(request);
  invariant(request.node().is<op::MatMul>(), "no kernel family takes this node");
  return Kernel(std::make_unique<MatMulKernel>(request));
}

bool Backend::reduces_columns(const Graph& graph, const Node& node) const {
  constexpr int64_t kTooShort = 7;
  if (!node.is<op::Reduce>()) return false;
  const Shape& shape = graph[node.operands[0]].type.shape;
  return shape[2] == 1 && !provably_le(shape[1], kTooShort);
}

double Backend::cost_of(const Stage& stage, const Dim& rows) const { return stage_cost(stage, rows, *this); }

bool Backend::worth_sharing_rows(const Stage& stage, const Dim& rows, const RowLoops& alone) const {
  // One block does about so many instructions in the time that another launch would take.
  constexpr int64_t kLaunchInstructions = 500'000;
  constexpr int64_t kLongestSharedRow = 65536;
  if (stage.columns == 1) return true;
  if (hinted(stage.columns) > kLongestSharedRow) return false;
  // A later call may have far longer rows than the hints, and one or two blocks would then do all the work.
  if (provably_le(rows, 2) && !stage.columns.is_constant() && alone.has_independent_columns()) return false;
  if (hinted(rows) < kManyRows && alone.has_independent_columns() &&
      hinted(stage.columns * instructions(stage.store.value)) > kLaunchInstructions)
    return false;
  return cost_of(stage, rows) <= 2 * cost_of(alone.stages[0], alone.rows);
}

bool Backend::worth_repeating(const Repetition& repetition) const {
  const RecomputeCost& cost = repetition.cost;
  if (repetition.is_half_factor) return false;  // Only a stored one can be copied ahead of its use.
  if (cost.from_parameters <= 2) return true;
  // Writing an element and reading it back takes as long as dozens of instructions.
  if (!repetition.is_amplified && cost.from_memory < RecomputeCost::kNever &&
      cost.bytes_read <= repetition.element_bytes)
    return true;
  // So does a launch, for a small tensor. A later call may be far larger than the hints.
  const std::optional<Dim>& reads = repetition.reads;
  return cost.from_parameters < RecomputeCost::kNever && reads && reads->is_constant() &&
         cost.from_parameters * static_cast<double>(reads->constant()) <= kLaunchSeconds * kInstructionsPerSecond;
}

bool Backend::worth_reading_once(const Dim& /*bytes*/, const Dim& rows) const { return hinted(rows) >= kManyRows; }

int64_t Backend::hinted_work(const Kernel& kernel) const { return hinted(body_of(kernel).work()); }

double Backend::estimated_seconds(int64_t work, const Traffic& traffic) const {
  return kLaunchSeconds +
         std::max(static_cast<double>(work) / kInstructionsPerSecond, traffic.bytes() / kBytesPerSecond);
}

void Backend::set_default_config(Kernel& kernel) const { body_of(kernel).set_default_config(*this); }

std::vector<Kernel> Backend::shortlist(const Kernel& kernel) const {
  constexpr size_t kMost = 3;
  std::vector<Kernel> kernels = neighbours(kernel);
  kernels.resize(std::min(kernels.size(), kMost));
  return kernels;
}

std::vector<Kernel> Backend::neighbours(const Kernel& kernel) const {
  std::vector<Kernel> kernels;
  for (int changed = 0, numbers = 1; changed < numbers; ++changed) {
    for (const bool doubles : {true, false}) {
      Kernel variant = kernel;
      numbers = 0;
      body_of(variant).visit_config({[&](std::string_view /*prefix*/, int64_t& value) {
        if (numbers++ == changed) value = doubles ? 2 * value : value / 2;
      }});
      if (body_of(variant).has_valid_config()) kernels.push_back(std::move(variant));
    }
  }
  return kernels;
}

void Backend::fit_step(Step& step, const Kernel& kernel) const {
  const KernelBody& body = body_of(kernel);
  step.tasks = body.blocks();
  step.scratch_bytes = kernel.row_bytes * body.scratch_rows();
  step.work = body.work();
}

std::shared_ptr<const fusee::Executable> Backend::load(const Program& program) const {
  return std::make_shared<const Executable>(program, gpu_);
}

std::optional<tune::Footprint> Backend::footprint(const Kernel& kernel) const {
  const LoadedKernel& loaded = gpu_.load(assemble_kernel(kernel, kernel.family()));
  const int64_t scratch = (kernel.row_bytes * body_of(kernel).scratch_rows()).evaluate(hints_);
  const int64_t shared_bytes = loaded.shared_bytes + (scratch <= kMostSharedScratch ? scratch : 0);
  return tune::Footprint{shared_bytes, gpu_.occupancy(loaded.threads, loaded.registers, shared_bytes)};
}

tune::Code Backend::generate(const Kernel& kernel) const {
  constexpr int kRegisterBytes = 4;
  KernelImage image = assemble_kernel(kernel, kernel.family());
  const LoadedKernel& loaded = gpu_.load(image);
  return {std::move(image), loaded.registers, loaded.local_bytes / kRegisterBytes};
}

tune::CodeListing Backend::list_code(const Kernel& kernel, const std::string& name) const {
  codegen::Listing listing;
  assemble_kernel(kernel, name, &listing);
  return {std::move(listing.llvm_ir), std::move(listing.assembly)};
}

std::unique_ptr<tune::Timer> Backend::timer_for(const Schedule& schedule, std::span<const void* const> /*inputs*/,
                                                Threads /*threads*/) const {
  return make_timer(gpu_, schedule, hints_);
}

}  // namespace fusee::cuda
