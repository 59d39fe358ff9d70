#pragma once

#include <string>

#include "codegen/backend.h"
#include "schedule/kernel.h"

namespace fusee::codegen {

/// A kernel with its config, as machine code. Safe to call from several threads.
KernelImage generate(const Kernel& kernel, const Target& target, const std::string& name, Listing* listing = nullptr,
                     Usage* usage = nullptr);

/// Changes whenever the code for a kernel may.
std::string_view version();
/// The same for all that decides a program, from the passes to the runtime.
std::string_view compiler_version();
std::string_view llvm_version();

}  // namespace fusee::codegen
