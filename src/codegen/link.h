// A minimal linker, which turns the object file of one kernel into an image with no relocations.
#pragma once

#include <span>
#include <string>

#include "plan/plan.h"

namespace fusee::codegen {

/// Lays out the code and constants of an x86-64 or AArch64 ELF object, and resolves every relocation.
/// The object may refer to no outside symbol. `name` is its one function.
KernelImage link_image(std::span<const char> object, const std::string& name);

}  // namespace fusee::codegen
