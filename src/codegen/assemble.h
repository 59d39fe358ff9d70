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

struct Usage {
  int registers = 0;  ///< Vector registers.
  int spills = 0;     ///< Places on the stack for values of any kind that found no register.
};

/// Finishes the emitter's function and turns it into an image. Safe to call from several threads.
KernelImage assemble(Emitter& emitter, Listing* listing = nullptr, Usage* usage = nullptr);

}  // namespace fusee::codegen
