#include "codegen/usage.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/CodeGen/MachineFrameInfo.h>
#include <llvm/CodeGen/MachineFunction.h>
#include <llvm/CodeGen/MachineFunctionPass.h>
#include <llvm/CodeGen/TargetRegisterInfo.h>
#include <llvm/CodeGen/TargetSubtargetInfo.h>

#include <bitset>

namespace fusee::codegen {
namespace {

/// XMM3, YMM3 and ZMM3 on x86, and S3, D3 and Q3 on AArch64.
bool is_vector_register(llvm::StringRef name) {
  if (name.size() < 2) return false;
  return name.substr(1, 2) == "MM" || (llvm::StringRef("SDQ").contains(name[0]) && llvm::isDigit(name[1]));
}

int count_vector_registers(const llvm::MachineFunction& function) {
  const llvm::TargetRegisterInfo& registers = *function.getSubtarget().getRegisterInfo();
  std::bitset<32> used;
  for (const llvm::MachineBasicBlock& block : function) {
    for (const llvm::MachineInstr& instruction : block) {
      for (const llvm::MachineOperand& operand : instruction.explicit_operands()) {
        if (!operand.isReg() || !operand.getReg().isPhysical()) continue;
        const llvm::MCRegister physical = operand.getReg().asMCReg();
        if (is_vector_register(registers.getName(physical))) used.set(registers.getEncodingValue(physical) % 32);
      }
    }
  }
  return static_cast<int>(used.count());
}

int count_spills(const llvm::MachineFrameInfo& frame) {
  int spills = 0;
  for (int slot = 0; slot < frame.getObjectIndexEnd(); ++slot) {
    const auto saves_here = [&](const llvm::CalleeSavedInfo& saved) { return saved.getFrameIdx() == slot; };
    const bool live = frame.isSpillSlotObjectIndex(slot) && !frame.isDeadObjectIndex(slot);
    if (live && llvm::none_of(frame.getCalleeSavedInfo(), saves_here)) ++spills;
  }
  return spills;
}

char counter_id = 0;

class Counter final : public llvm::MachineFunctionPass {
 public:
  explicit Counter(Usage& usage) : MachineFunctionPass(counter_id), usage_(usage) {}

  bool runOnMachineFunction(llvm::MachineFunction& function) override {
    usage_ = {count_vector_registers(function), count_spills(function.getFrameInfo())};
    return false;
  }

  void getAnalysisUsage(llvm::AnalysisUsage& analyses) const override {
    analyses.setPreservesAll();
    MachineFunctionPass::getAnalysisUsage(analyses);
  }

 private:
  Usage& usage_;
};

}  // namespace

void CountingPassManager::add(llvm::Pass* pass) {
  // The target's pipeline has no other hook that is the same in every release of LLVM.
  if (pass->getPassName() == "Free MachineFunction") PassManager::add(new Counter(usage_));
  PassManager::add(pass);
}

}  // namespace fusee::codegen
