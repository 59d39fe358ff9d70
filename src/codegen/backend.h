#pragma once

#include <string>

#include "codegen/emitter.h"
#include "plan/plan.h"

namespace fusee::codegen {

/// A kernel as text, for people.
struct Listing {
  std::string llvm_ir;
  std::string assembly;
};

/// Finishes the emitter's function and turns it into an image. Safe to call from several threads.
KernelImage assemble(Emitter& emitter, Listing* listing = nullptr);

}  // namespace fusee::codegen
