// The versions of this build, which tell whether stored tuning results and cached code still apply.
#pragma once

#include <string_view>

namespace fusee::codegen {

/// Changes whenever the code for a kernel may.
std::string_view version();
/// The same for all that decides a program, from the passes to the runtime.
std::string_view compiler_version();
std::string_view llvm_version();

}  // namespace fusee::codegen
