#include "codegen/generate.h"

#include "codegen/kernels.h"
#include "support/float_mode.h"
#include "support/trace.h"

namespace fusee::codegen {

KernelImage generate(const Kernel& kernel, const Target& target, const std::string& name, Listing* listing,
                     Usage* usage) {
  const FloatModeScope default_mode;  // LLVM folds some constants with the host's arithmetic.
  trace::Span span("emit");
  Emitter e(target, name);
  e.loop(e.first_task(), e.end_task(), 1, [&](Val task) {
    Scope scope(e, kernel);
    std::visit([&](const auto& body) { emit_task(scope, body, task); }, kernel.body);
  });
  span.next("llvm");
  return assemble(e, listing, usage);
}

}  // namespace fusee::codegen
