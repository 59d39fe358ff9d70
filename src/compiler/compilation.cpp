#include "compiler/compilation.h"

#include <algorithm>
#include <array>

#include "codegen/generate.h"
#include "graph/text.h"
#include "graph/verify.h"
#include "passes/passes.h"
#include "support/trace.h"
#include "tune/machine.h"

namespace fusee {
namespace {

struct Pass {
  std::string_view name;
  Graph (*run)(const Graph&);
  bool for_frozen = false;
};

constexpr auto kPasses = std::to_array<Pass>({
    {"simplify", simplify},
    {"layout", choose_layout},
    {"shape_contractions", shape_contractions},
    {"fold_batch_norm", fold_batch_norm, true},
    {"pack_weights", pack_weights, true},
    {"order_sums", order_sums},
});

constexpr std::string_view kPreparePrefix = "prepare_";

template <class Stage>
auto traced(std::string_view name, Stage stage) {
  const trace::Span span(name);
  return stage();
}

tune::Generator generator_for(const Target& target) {
  return [target](const Kernel& kernel) {
    codegen::Usage usage;
    KernelImage image = codegen::generate(kernel, target, std::string(kernel.family()), nullptr, &usage);
    return tune::Code{std::move(image), usage.registers, usage.spills};
  };
}

bool uses_store(const CompileSettings& settings) { return settings.effort != Effort::kNone || settings.tune_seconds; }

tune::Store open_store(const CompileSettings& settings, int threads) {
  if (!uses_store(settings)) return {};
  return {tune::cache_folder(settings.cache_dir),
          {tune::Machine::host().cpu, std::string(to_string(settings.target.isa)), threads,
           std::string(codegen::version())}};
}

bool allows_hints(const Program& program) {
  try {
    check_sizes(program.requirements, program.symbols, hints_of(program.symbols));
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Compilation::Compilation(const Module& module, CompileSettings settings)
    : settings_(std::move(settings)), dump_(settings_.dump), code_(generator_for(settings_.target)) {
  const trace::Span span("compile");
  dump_.stage("input.fir", [&] { return to_text(module); });
  Graph graph = traced("inline", [&] { return settings_.freeze ? inline_calls(module) : thaw(inline_calls(module)); });
  outline_ = {settings_.target.isa, graph.symbols, traced("requirements", [&] { return size_requirements(graph); })};

  for (const Pass& pass : kPasses) {
    if (pass.for_frozen && !settings_.freeze) continue;
    traced(pass.name, [&] { graph = pass.run(graph); });
    dump_.stage(std::string(pass.name) + ".fir", [&] { return to_text(graph); });
  }
  const FrozenSplit split = traced("split_frozen", [&] { return split_frozen(graph); });
  dump_.stage("prepare.fir", [&] { return to_text(split.prepare); });
  dump_.stage("run.fir", [&] { return to_text(split.run); });

  const CostModel costs(settings_.target, std::max(settings_.threads, 1), hints_of(graph.symbols));
  prepare_ = schedule(split.prepare, costs, {.fuse = settings_.fuse});
  try {
    choose(split.run, costs, open_store(settings_, costs.threads()));
  } catch (const std::exception&) {
    // Nothing that is stored may fail a compile.
    if (!uses_store(settings_)) throw;
    choose(split.run, costs, {});
  }
  dump_program("");

  budget_seconds_ = tune::budget_seconds(settings_.effort, settings_.tune_seconds, choices_->estimated_seconds(),
                                         settings_.budget_share);
  pending_ = !tune::is_settled(choices_->graph_record(), budget_seconds_) && allows_hints(outline_);
}

void Compilation::choose(const Graph& run, const CostModel& costs, tune::Store store) {
  choices_.emplace(run, costs, settings_.fuse, std::move(store));
  publish(own_executor());
}

std::vector<Kernel> Compilation::all_kernels() const {
  std::vector<Kernel> kernels = choices_->schedule().kernels;
  kernels.insert(kernels.end(), prepare_.kernels.begin(), prepare_.kernels.end());
  return kernels;
}

void Compilation::publish(Executor& executor) {
  const Schedule& run = choices_->schedule();
  const std::vector<Kernel> kernels = all_kernels();
  const std::vector<const tune::Code*> codes = traced("codegen", [&] { return code_.get(kernels, threads(executor)); });
  auto program = std::make_shared<Program>(outline_);
  program->run = run.plan;
  program->prepare = prepare_.plan;
  const int first = static_cast<int>(run.kernels.size());
  for (Step& step : program->prepare.steps) step.kernel += first;
  for (int i = 0; i < std::ssize(codes); ++i) {
    program->kernels.push_back(codes[i]->image);
    program->kernels.back().name = i < first ? run.name(i) : std::string(kPreparePrefix) + prepare_.name(i - first);
  }
  code_.keep_only(kernels);

  const std::lock_guard lock(publishing_);
  program_ = std::move(program);
  store_problem_ = choices_->store_problem();
  revision_ = choices_->revision();
}

void Compilation::dump_program(const std::string& prefix) {
  if (!dump_.enabled()) return;
  if (prefix.empty()) dump_.stage("prepare.plan", [&] { return to_string(prepare_, kPreparePrefix); });
  dump_.stage(prefix + "run.plan", [&] { return to_string(choices_->schedule(), prefix); });
  const std::vector<Kernel> kernels = prefix.empty() ? all_kernels() : choices_->schedule().kernels;
  for (size_t i = 0; i < kernels.size(); ++i) {
    const std::string name = prefix + program()->kernels[i].name;
    codegen::Listing listing;
    codegen::generate(kernels[i], settings_.target, name, &listing);
    dump_.kernel(name + ".txt", to_string(kernels[i]));
    dump_.kernel(name + ".ll", listing.llvm_ir);
    dump_.kernel(name + ".s", listing.assembly);
  }
}

std::shared_ptr<const Program> Compilation::program() const {
  const std::lock_guard lock(publishing_);
  return program_;
}

std::string Compilation::store_problem() const {
  const std::lock_guard lock(publishing_);
  return store_problem_;
}

bool Compilation::wants_tuning(std::span<const int64_t> sizes) const {
  return pending_ && std::ranges::equal(sizes, outline_.symbols, {}, {}, &Symbol::hint);
}

void Compilation::tune(std::span<const void* const> inputs, Executor& executor, const tune::Observer& observer) {
  const std::unique_lock lock(measuring_, std::try_to_lock);
  if (!lock || !pending_.exchange(false)) return;
  const int before = revision_;
  measure(executor, [&] { tune::Tuner(*choices_, code_, inputs, threads(executor), observer).tune(budget_seconds_); });
  if (revision_ != before) dump_program("tuned_");
}

void Compilation::survey(Executor& executor, const tune::Observer& observer,
                         const std::function<void(tune::Tuner&, const tune::Choices&)>& work) {
  check_sizes(outline_.requirements, outline_.symbols, hints_of(outline_.symbols));
  const std::lock_guard lock(measuring_);
  measure(executor, [&] {
    tune::Tuner tuner(*choices_, code_, {}, threads(executor), observer);
    work(tuner, *choices_);
  });
}

void Compilation::measure(Executor& executor, const std::function<void()>& work) {
  try {
    work();
  } catch (...) {
    publish(executor);
    throw;
  }
  publish(executor);
}

}  // namespace fusee
