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
  /// The blocks inside the branches and loops that have ended.
  llvm::SmallPtrSet<const llvm::BasicBlock*, 32> closed_blocks;

  /// Whether the code that comes next can use this value.
  bool is_available(Val x) const {
    const auto* instruction = llvm::dyn_cast<llvm::Instruction>(x.ir);
    return !instruction || !closed_blocks.contains(instruction->getParent());
  }

  // Only on a GPU.
  std::vector<llvm::Instruction*> sizes;  ///< Stand-ins for the sizes that are read, which later become parameters.
  Ptr scratch;
  Val may_fault;  ///< If set, whether this thread reports its faults.
  bool keeps_loops_rolled = false;
};

/// The members of Emitter that differ on a GPU. gpu.cpp and gpu_math.cpp have them.
namespace on_gpu {

llvm::FunctionType* kernel_signature(Emitter::Ir& ir, int buffers);
Val size(Emitter& e, int symbol);
void record_fault(Emitter& e, Fault fault, Val index, Val extent);
Val call(Emitter& e, MathFunction function, std::span<const Val> arguments);
/// Tells the driver's assembler not to unroll the loop that ends with this branch.
void keep_rolled(llvm::BranchInst& latch);
/// Works round a fault of ptxas 12.9 to 13.5, for sm_80 to sm_90. It merges `mul.hi.u32` with a subtraction of 64 bits
/// from its result, and then loses the carry if what is subtracted has a low word of 0. LLVM divides by a constant with
/// that instruction, so `i / 6 - 2 * (i / 12)` gave -2^32. Each one gets a minimum after it, which changes no value.
std::string with_opaque_high_products(std::string_view ptx);
/// Gives the module the bodies of the functions that call() has declared.
void link_math_functions(llvm::Module& module);

}  // namespace on_gpu

}  // namespace fusee::codegen
