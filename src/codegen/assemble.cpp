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
  // These find next to nothing in code that has no calls and few branches.
  for (const char* flag :
       {"disable-early-taildup", "disable-tail-duplicate", "disable-early-ifcvt", "disable-postra-machine-sink",
        "disable-postra-machine-licm", "disable-ssc", "disable-x86-lea-opt", "disable-constant-hoisting",
        "disable-partial-libcall-inlining", "disable-mergeicmps"})
    set_flag(flag, true);
  for (const char* flag : {"x86-cmov-converter", "enable-shrink-wrap"}) set_flag(flag, false);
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

/// The passes of the back end alone. The IR is vectorised already, so the middle end would only cost time.
class Pipeline {
 public:
  Pipeline(llvm::TargetMachine& machine, llvm::CodeGenFileType kind) {
    invariant(!machine.addPassesToEmitFile(passes_, stream_, nullptr, kind), "LLVM cannot emit this kind of file");
  }

  /// The result lasts until the next run.
  std::string_view run(llvm::Module& module) {
    output_.clear();
    passes_.run(module);
    return output_.str();
  }
  const Usage& usage() const { return usage_; }

 private:
  llvm::SmallString<0> output_;
  llvm::raw_svector_ostream stream_{output_};
  Usage usage_;
  CountingPassManager passes_{usage_};
};

/// These are expensive to create and not thread-safe, so each thread keeps its own.
struct Compiler {
  std::unique_ptr<llvm::TargetMachine> machine;
  std::unique_ptr<Pipeline> to_object;
};

Compiler& compiler_for(const Target& target, Optimisation optimisation) {
  static std::once_flag initialised;
  std::call_once(initialised, initialise_llvm);
  thread_local std::map<std::pair<Isa, Optimisation>, Compiler> compilers;
  Compiler& compiler = compilers[{target.isa, optimisation}];
  if (!compiler.machine) compiler.machine = make_machine(target, optimisation);
  return compiler;
}

}  // namespace

KernelImage assemble(Emitter& emitter, Listing* listing, Usage* usage, Optimisation optimisation) {
  llvm::Module& module = emitter.finish();
  Compiler& compiler = compiler_for(emitter.target(), optimisation);
  llvm::TargetMachine& machine = *compiler.machine;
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

  if (listing) llvm::raw_string_ostream(listing->llvm_ir) << module;
  if (emitter.target().is_gpu()) {
    const std::string ptx =
        on_gpu::with_opaque_high_products(Pipeline(machine, llvm::CodeGenFileType::AssemblyFile).run(module));
    if (listing) listing->assembly = ptx;
    const auto bytes = std::as_bytes(std::span(ptx));
    return {module.getName().str(), {bytes.begin(), bytes.end()}};
  }
  if (listing)
    listing->assembly = Pipeline(machine, llvm::CodeGenFileType::AssemblyFile).run(*llvm::CloneModule(module));
  // A pipeline that has thrown is not used again.
  std::unique_ptr<Pipeline> to_object = std::move(compiler.to_object);
  if (!to_object) to_object = std::make_unique<Pipeline>(machine, llvm::CodeGenFileType::ObjectFile);
  KernelImage image = link_image(to_object->run(module), module.getName().str());
  if (usage) *usage = to_object->usage();
  compiler.to_object = std::move(to_object);
  return image;
}

}  // namespace fusee::codegen
