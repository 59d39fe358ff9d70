// Runs LLVM's back end on an emitted kernel, and links the result into an image that the runtime can map.
#pragma once

#include <string>

#include "codegen/emitter.h"
#include "plan/plan.h"

namespace fusee::codegen {

/// A kernel's code as text, for dumps and reports.
struct Listing {
  std::string llvm_ir;
  std::string assembly;
};

struct Usage {
  int registers = 0;  ///< Vector registers.
  int spills = 0;     ///< Stack slots for values of any kind that did not fit in a register.
};

/// Quick code takes under half the time to make, and half as long again to run. It gives the same results.
enum class Optimisation : uint8_t { kFull, kQuick };

/// Finishes the emitter's function and turns it into an image, which for a GPU is PTX text. Safe
/// to call from several threads.
KernelImage assemble(Emitter& emitter, Listing* listing = nullptr, Usage* usage = nullptr,
                     Optimisation optimisation = Optimisation::kFull);

}  // namespace fusee::codegen
