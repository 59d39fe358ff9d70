#pragma once

#include <span>
#include <vector>

#include "plan/plan.h"
#include "shape/tensor.h"

namespace fusee::test {

/// Whether the build found qemu-aarch64 and a cross compiler.
bool can_emulate();

/// Prepares and runs a NEON program under qemu. Throws IndexError and ZeroDivisionError as an Executable does.
std::vector<Tensor> emulate(const Program& program, std::span<const Tensor> inputs,
                            std::span<const int64_t> sizes = {});

}  // namespace fusee::test
