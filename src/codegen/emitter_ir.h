// The LLVM objects behind an Emitter. Only the files that implement emitter.h include this.
#pragma once

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/LLVMContext.h>
#include <llvm/IR/Module.h>

#include "codegen/emitter.h"

namespace fusee::codegen {

struct Emitter::Ir {
  explicit Ir(const std::string& name) : module(name, context), builder(context) {}

  /// The type in registers, and in memory, where a bool is a byte.
  llvm::Type* type(DType dtype, int lanes = 1);
  llvm::Type* memory_type(DType dtype, int lanes = 1) {
    return type(dtype == DType::kBool ? DType::kU8 : dtype, lanes);
  }

  llvm::LLVMContext context;
  llvm::Module module;
  llvm::IRBuilder<> builder;
  llvm::Function* function = nullptr;
};

}  // namespace fusee::codegen
