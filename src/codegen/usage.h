// Counts the vector registers and spill slots of a kernel's machine code, for reports.
#pragma once

#include <llvm/IR/LegacyPassManager.h>

#include "codegen/assemble.h"

namespace fusee::codegen {

/// A pass manager for the back end that also looks at the finished machine code.
class CountingPassManager final : public llvm::legacy::PassManager {
 public:
  explicit CountingPassManager(Usage& usage) : usage_(usage) {}

  void add(llvm::Pass* pass) override;

 private:
  Usage& usage_;
};

}  // namespace fusee::codegen
