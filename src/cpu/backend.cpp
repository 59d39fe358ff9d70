#include "cpu/backend.h"

#include <algorithm>
#include <array>

#include "codegen/assemble.h"
#include "cpu/families/attention.h"
#include "cpu/families/attention_gradient.h"
#include "cpu/families/chain.h"
#include "cpu/families/decoder_attention.h"
#include "cpu/families/depthwise.h"
#include "cpu/families/loop.h"
#include "cpu/families/matmul.h"
#include "cpu/families/quantized_matmul.h"
#include "cpu/families/scatter.h"
#include "cpu/families/sort.h"
#include "cpu/families/winograd.h"
#include "cpu/passes.h"
#include "cpu/timing/machine.h"
#include "cpu/timing/timer.h"
#include "passes/passes.h"
#include "support/float_mode.h"
#include "support/trace.h"

namespace fusee::cpu {
namespace {

constexpr auto kPasses = std::to_array<Pass>({
    {"pack_quantized", pack_quantized, may_be_quantized},
    {"shape_attention", shape_attention, is_any<op::Attention>},
    {"shape_contractions", shape_contractions, is_any<op::MatMul, op::Conv>},
    {"fold_batch_norm", fold_batch_norm, is_any<op::Conv>},
    {"pack_weights", pack_weights, is_any<op::MatMul, op::Conv>},
    {"order_sums", order_sums, is_any<op::Reduce>},
});

/// The families for nodes that need a kernel of their own. The first that accepts a node gets it.
constexpr std::array kFamilies = {
    decoder_attention_kernel,
    attention_kernel,
    attention_gradient_kernel,
    winograd_kernel,
    depthwise_kernel,
    quantized_matmul_kernel,
    matmul_kernel,
    scatter_kernel,
    sort_kernel,
};

/// Makes a kernel of each valid, distinct config in `bodies`, except the config that `kernel` already has.
std::vector<Kernel> distinct_configs(const Kernel& kernel, KernelBody::Bodies bodies) {
  std::vector<std::string> seen{kernel.config_text()};
  std::vector<Kernel> kernels;
  for (std::unique_ptr<KernelBody>& body : bodies) {
    std::string text = body->config_text();
    if (!body->has_valid_config() || std::ranges::find(seen, text) != seen.end()) continue;
    seen.push_back(std::move(text));
    kernels.emplace_back(kernel, std::move(body));
  }
  return kernels;
}

KernelImage assemble_kernel(const Kernel& kernel, const Backend& backend, const std::string& name,
                            codegen::Listing* listing, codegen::Usage* usage) {
  const FloatModeScope default_mode;  // LLVM folds some constants with the host's arithmetic.
  trace::Span span("emit");
  Emitter e(backend.target(), name);
  e.loop(e.first_task(), e.end_task(), 1, [&](Val task) {
    Scope scope(e, kernel);
    body_of(kernel).emit(scope, task);
  });
  span.next("llvm");
  constexpr int64_t kCyclesToOptimise = 5'000'000;
  const bool is_brief = kernel.runs_once && backend.hinted_work(kernel) < kCyclesToOptimise;
  return assemble(e, listing, usage, is_brief ? codegen::Optimisation::kQuick : codegen::Optimisation::kFull);
}

}  // namespace

std::span<const Pass> Backend::passes() const { return kPasses; }

Kernel Backend::kernel_for(RowLoops loops) const { return loop_kernel(std::move(loops)); }

Kernel Backend::kernel_for(const KernelRequest& request) const {
  for (const auto family : kFamilies) {
    if (std::optional<Kernel> kernel = family(request)) return std::move(*kernel);
  }
  internal_error("no kernel family takes this node");
}

bool Backend::reduces_columns(const Graph& graph, const Node& node) const {
  constexpr int64_t kTooShort = 7;
  if (!node.is<op::Reduce>()) return false;
  const Shape& shape = graph[node.operands[0]].type.shape;
  return shape[2] == 1 && !provably_le(shape[1], kTooShort);
}

void Backend::join_kernels(Grouping& grouping, const Graph& graph, const FusionPolicy& policy) const {
  chain_convolutions(grouping, graph, costs_, policy);
}

double Backend::cost_of(const Stage& stage, const Dim& rows) const { return stage_cycles(stage, rows, costs_); }

bool Backend::worth_sharing_rows(const Stage& stage, const Dim& rows, const RowLoops& alone) const {
  return cpu::worth_sharing_rows(stage, rows, alone, costs_);
}

bool Backend::worth_reading_once(const Dim& bytes, const Dim& rows) const {
  return hinted(bytes) > kStaysInCacheBytes * costs_.threads && hinted(rows) >= 4 * int64_t{costs_.threads};
}

int64_t Backend::hinted_work(const Kernel& kernel) const { return hinted(body_of(kernel).work(costs_)); }

double Backend::estimated_seconds(int64_t work, const Traffic& traffic) const {
  constexpr double kCyclesPerSecond = 2.5e9;
  constexpr double kMemoryBytesPerSecond = 25e9;
  const int64_t threads = std::clamp<int64_t>(work / Step::kLeastShare, 1, costs_.threads);
  return std::max(static_cast<double>(work) / kCyclesPerSecond / static_cast<double>(threads),
                  traffic.input_bytes / kMemoryBytesPerSecond);
}

void Backend::set_default_config(Kernel& kernel) const { body_of(kernel).set_default_config(costs_); }

std::vector<Kernel> Backend::shortlist(const Kernel& kernel) const {
  return distinct_configs(kernel, body_of(kernel).variants(KernelBody::Search::kShortlist, costs_));
}

std::vector<Kernel> Backend::neighbours(const Kernel& kernel) const {
  std::vector<Kernel> kernels =
      distinct_configs(kernel, body_of(kernel).variants(KernelBody::Search::kNeighbours, costs_));
  // A small step may be faster on one thread or on all, so other splits are worth trying. A large step always uses all.
  constexpr int64_t kLargeStep = 400'000;  // In cycles.
  if (costs_.threads == 1 || hinted_work(kernel) > kLargeStep) return kernels;
  for (const Split split : {Split::kAuto, Split::kFine, Split::kSerial}) {
    if (split != body_of(kernel).split) body_of(kernels.emplace_back(kernel)).split = split;
  }
  return kernels;
}

void Backend::fit_step(Step& step, const Kernel& kernel) const {
  const KernelBody& body = body_of(kernel);
  step.tasks = body.tasks();
  step.scratch_bytes = body.scratch_bytes() + kernel.row_bytes;
  step.work = body.work(costs_);
  if (body.split == Split::kFine) step.work *= 4;
  if (body.split == Split::kSerial) step.work = floor_div(step.work, hinted(step.work) / Step::kLeastShare + 1);
}

std::string Backend::name() const { return Machine::host().cpu; }

std::shared_ptr<const Executable> Backend::load(const Program& program) const {
  return std::make_shared<const Executable>(program);
}

tune::Code Backend::generate(const Kernel& kernel) const {
  codegen::Usage usage;
  KernelImage image = assemble_kernel(kernel, *this, std::string(kernel.family()), nullptr, &usage);
  return {std::move(image), usage.registers, usage.spills};
}

tune::CodeListing Backend::list_code(const Kernel& kernel, const std::string& name) const {
  codegen::Listing listing;
  assemble_kernel(kernel, *this, name, &listing, nullptr);
  return {std::move(listing.llvm_ir), std::move(listing.assembly)};
}

std::unique_ptr<tune::Timer> Backend::timer_for(const Schedule& schedule, std::span<const void* const> inputs,
                                                Threads threads) const {
  return make_timer(schedule, hints(), inputs, threads);
}

}  // namespace fusee::cpu
