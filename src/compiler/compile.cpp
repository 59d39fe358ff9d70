#include "compiler/compile.h"

#include <array>
#include <atomic>
#include <exception>

#include "codegen/generate.h"
#include "compiler/dump.h"
#include "graph/text.h"
#include "graph/verify.h"
#include "passes/passes.h"
#include "runtime/executor.h"
#include "schedule/schedule.h"
#include "support/trace.h"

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

template <class Stage>
auto traced(std::string_view name, Stage stage) {
  const trace::Span span(name);
  return stage();
}

std::vector<KernelImage> generate_all(const KernelTable& table, const CompileSettings& settings, const Dump& dump) {
  const int count = static_cast<int>(table.kernels().size());
  std::vector<KernelImage> images(count);
  std::vector<std::exception_ptr> failures(count);
  std::atomic<int> next = 0;
  const auto generate = [&](int index) {
    const Kernel& kernel = table.kernels()[index];
    const std::string name = table.name(index);
    codegen::Listing listing;
    images[index] = codegen::generate(kernel, settings.target, name, dump.enabled() ? &listing : nullptr);
    if (!dump.enabled()) return;
    dump.kernel(name + ".txt", to_string(kernel));
    dump.kernel(name + ".ll", listing.llvm_ir);
    dump.kernel(name + ".s", listing.assembly);
  };
  own_executor().parallel(std::min(settings.threads, count), [&](int, int) {
    for (int index = next++; index < count; index = next++) {
      try {
        generate(index);
      } catch (...) {
        failures[index] = std::current_exception();
      }
    }
  });
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
  return images;
}

}  // namespace

Program compile(const Module& module, const CompileSettings& settings) {
  const trace::Span span("compile");
  Dump dump(settings.dump);
  dump.stage("input.fir", [&] { return to_text(module); });
  Graph graph = traced("inline", [&] { return settings.freeze ? inline_calls(module) : thaw(inline_calls(module)); });
  Program program{settings.target.isa, graph.symbols, traced("requirements", [&] { return size_requirements(graph); })};

  for (const Pass& pass : kPasses) {
    if (pass.for_frozen && !settings.freeze) continue;
    traced(pass.name, [&] { graph = pass.run(graph); });
    dump.stage(std::string(pass.name) + ".fir", [&] { return to_text(graph); });
  }
  const FrozenSplit split = traced("split_frozen", [&] { return split_frozen(graph); });
  dump.stage("prepare.fir", [&] { return to_text(split.prepare); });
  dump.stage("run.fir", [&] { return to_text(split.run); });

  const CostModel costs(settings.target, std::max(settings.threads, 1), hints_of(graph.symbols));
  KernelTable table;
  program.run = schedule(split.run, costs, settings.fuse, table);
  program.prepare = schedule(split.prepare, costs, settings.fuse, table);
  dump.stage("prepare.plan", [&] { return to_string(program.prepare, table); });
  dump.stage("run.plan", [&] { return to_string(program.run, table); });

  program.kernels = traced("codegen", [&] { return generate_all(table, settings, dump); });
  return program;
}

}  // namespace fusee
