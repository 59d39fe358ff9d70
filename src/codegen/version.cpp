#include "codegen/version.h"

#include <llvm/Config/llvm-config.h>

namespace fusee::codegen {

std::string_view version() { return FUSEE_GENERATOR_HASH "-llvm" LLVM_VERSION_STRING; }
std::string_view compiler_version() { return FUSEE_COMPILER_HASH "-llvm" LLVM_VERSION_STRING; }
std::string_view llvm_version() { return LLVM_VERSION_STRING; }

}  // namespace fusee::codegen
