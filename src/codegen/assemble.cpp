#include "codegen/assemble.h"

#include <llvm/Config/llvm-config.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/ErrorHandling.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Utils/Cloning.h>

#include <map>
#include <mutex>

#include "codegen/emitter_ir.h"
#include "codegen/link.h"
#include "codegen/usage.h"
#include "support/error.h"

namespace fusee::codegen {
namespace {

void set_flag(llvm::StringRef flag, bool on) {
  auto& options = llvm::cl::getRegisteredOptions();
  if (const auto found = options.find(flag); found != options.end())
    found->second->addOccurrence(0, flag, on ? "true" : "false");
}

/// Our LLVM is static and hidden, so these settings reach no other copy in the process.
void initialise_llvm() {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
  // The emitters choose their own induction variables, and loop strength reduction is slow.
  set_flag("disable-lsr", true);
  // This pass splits copies, and can abort on one that is masked.
  set_flag("x86-disable-avoid-SFB", true);
  // The machine combiner reassociates the integer sums of a tile, which then no longer fit in registers.
  set_flag("x86-machine-combiner", false);
  // Quick code gets the usual instruction selector too, since the fast one knows few vector instructions.
  set_flag("fast-isel", false);
  // By default a fatal error in LLVM ends the host's process. We throw instead, and leak what LLVM had allocated.
  llvm::install_fatal_error_handler([](void*, const char* reason, bool) { internal_error(reason); });
}

std::unique_ptr<llvm::TargetMachine> make_machine(const Target& target, Optimisation optimisation) {
#if LLVM_VERSION_MAJOR >= 21
  const llvm::Triple triple{llvm::StringRef(target.triple)};
#else
  const llvm::StringRef triple = target.triple;
#endif
  std::string problem;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(triple, problem);
  invariant(backend != nullptr, problem);
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  const char* const cpu = target.base == Isa::kNeon ? "generic" : "x86-64";
  const auto level =
      optimisation == Optimisation::kQuick ? llvm::CodeGenOptLevel::None : llvm::CodeGenOptLevel::Default;
  std::unique_ptr<llvm::TargetMachine> machine(backend->createTargetMachine(triple, target.is_gpu() ? "sm_80" : cpu,
                                                                            target.features, options, llvm::Reloc::PIC_,
                                                                            llvm::CodeModel::Small, level));
  machine->setGlobalISel(false);
  return machine;
}

/// A TargetMachine is expensive to create and not thread-safe, so each thread keeps its own.
llvm::TargetMachine& machine_for(const Target& target, Optimisation optimisation) {
  static std::once_flag initialised;
  std::call_once(initialised, initialise_llvm);
  thread_local std::map<std::pair<Isa, Optimisation>, std::unique_ptr<llvm::TargetMachine>> machines;
  std::unique_ptr<llvm::TargetMachine>& machine = machines[{target.isa, optimisation}];
  if (!machine) machine = make_machine(target, optimisation);
  return *machine;
}

/// Runs the back end alone. The IR is vectorised already, so the middle end would only cost time.
llvm::SmallString<0> run_backend(llvm::TargetMachine& machine, llvm::Module& module, llvm::CodeGenFileType kind,
                                 Usage* usage = nullptr) {
  llvm::SmallString<0> output;
  llvm::raw_svector_ostream stream(output);
  Usage unwanted;
  CountingPassManager passes(usage ? *usage : unwanted);
  invariant(!machine.addPassesToEmitFile(passes, stream, nullptr, kind), "LLVM cannot emit this kind of file");
  passes.run(module);
  return output;
}

}  // namespace

KernelImage assemble(Emitter& emitter, Listing* listing, Usage* usage, Optimisation optimisation) {
  llvm::Module& module = emitter.finish();
  llvm::TargetMachine& machine = machine_for(emitter.target(), optimisation);
#if LLVM_VERSION_MAJOR >= 21
  module.setTargetTriple(machine.getTargetTriple());
#else
  module.setTargetTriple(machine.getTargetTriple().str());
#endif
  module.setDataLayout(machine.createDataLayout());

  if (emitter.target().is_gpu()) on_gpu::link_math_functions(module);

  // The back end aborts the process on invalid IR.
  std::string problems;
  llvm::raw_string_ostream problem_stream(problems);
  if (llvm::verifyModule(module, &problem_stream)) internal_error(problems);

  if (listing) {
    llvm::raw_string_ostream(listing->llvm_ir) << module;
    listing->assembly = run_backend(machine, *llvm::CloneModule(module), llvm::CodeGenFileType::AssemblyFile).str();
  }
  if (emitter.target().is_gpu()) {
    const llvm::SmallString<0> ptx = run_backend(machine, module, llvm::CodeGenFileType::AssemblyFile);
    const auto bytes = std::as_bytes(std::span(ptx.data(), ptx.size()));
    return {module.getName().str(), {bytes.begin(), bytes.end()}};
  }
  const llvm::SmallString<0> object = run_backend(machine, module, llvm::CodeGenFileType::ObjectFile, usage);
  return link_image({object.data(), object.size()}, module.getName().str());
}

}  // namespace fusee::codegen
