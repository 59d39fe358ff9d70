#include "codegen/gpu.h"

#include <llvm/IR/IntrinsicsNVPTX.h>

#include <cstddef>

#include "codegen/emitter_ir.h"
#include "codegen/scope.h"
#include "support/error.h"

namespace fusee::codegen {
namespace {

using enum DType;
namespace intrinsic = llvm::Intrinsic;

// Address spaces.
constexpr unsigned kGlobal = 1;
constexpr unsigned kShared = 3;

/// A kernel's parameters may take 4 KiB.
constexpr size_t kMostParameters = 512;

Val special_register(Emitter& e, intrinsic::ID id) {
  llvm::IRBuilder<>& builder = e.ir().builder;
  return convert({&e, builder.CreateIntrinsic(builder.getInt32Ty(), id, {}), kU32}, kI64);
}

/// Without a size, it is the dynamic shared memory.
Ptr shared_variable(Emitter& e, std::optional<int64_t> bytes) {
  llvm::Type* type = llvm::ArrayType::get(e.ir().builder.getInt8Ty(), bytes.value_or(0));
  auto* variable = new llvm::GlobalVariable(
      e.ir().module, type, false, bytes ? llvm::GlobalValue::InternalLinkage : llvm::GlobalValue::ExternalLinkage,
      bytes ? llvm::UndefValue::get(type) : nullptr,
      (bytes ? "shared" : "scratch") + std::to_string(e.ir().module.global_size()), nullptr,
      llvm::GlobalValue::NotThreadLocal, kShared);
  variable->setAlignment(llvm::Align(16));
  return {&e, variable};
}

std::array<Val, 4> members_of(Emitter& e, llvm::Value* record, DType dtype) {
  std::array<Val, 4> members;
  for (unsigned i = 0; i < members.size(); ++i) members[i] = {&e, e.ir().builder.CreateExtractValue(record, i), dtype};
  return members;
}

llvm::Type* four_of(llvm::Type* type) { return llvm::StructType::get(type, type, type, type); }

/// `operand` is the bits to flip in the thread's index, or else the thread to read.
Val shuffle(Val x, bool flips, int operand) {
  if (size_of(x.dtype) == 8) {
    const Val words = bitcast(x, kU64);
    const auto half = [&](int shift) {
      return convert(shuffle(convert(words >> shift, kU32), flips, operand), kU64) << shift;
    };
    const Val low = half(0);
    return bitcast(low | half(32), x.dtype);
  }
  if (size_of(x.dtype) < 4) return convert(shuffle(convert(x, kI32), flips, operand), x.dtype);
  llvm::IRBuilder<>& builder = x.emitter->ir().builder;
  Val word = bitcast(x, kI32);
  word.ir = builder.CreateIntrinsic(
      builder.getInt32Ty(), flips ? intrinsic::nvvm_shfl_sync_bfly_i32 : intrinsic::nvvm_shfl_sync_idx_i32,
      {builder.getInt32(UINT32_MAX), word.ir, builder.getInt32(operand), builder.getInt32(kWarp - 1)});
  return bitcast(word, x.dtype);
}

void annotate(llvm::Function& kernel, const char* name, int value) {
  llvm::LLVMContext& context = kernel.getContext();
  llvm::Constant* number = llvm::ConstantInt::get(llvm::Type::getInt32Ty(context), value);
  kernel.getParent()
      ->getOrInsertNamedMetadata("nvvm.annotations")
      ->addOperand(llvm::MDNode::get(context, {llvm::ValueAsMetadata::get(&kernel), llvm::MDString::get(context, name),
                                               llvm::ConstantAsMetadata::get(number)}));
}

}  // namespace

llvm::FunctionType* on_gpu::kernel_signature(Emitter::Ir& ir, int buffers) {
  std::vector<llvm::Type*> parameters(kGpuFirstBuffer + buffers, ir.builder.getPtrTy(kGlobal));
  parameters[kGpuOrigin] = parameters[kGpuChecksDivisors] = ir.builder.getInt64Ty();
  return llvm::FunctionType::get(ir.builder.getVoidTy(), parameters, false);
}

Val on_gpu::size(Emitter& e, int symbol) {
  Emitter::Ir& ir = e.ir();
  const llvm::IRBuilder<>::InsertPointGuard restore(ir.builder);
  ir.builder.SetInsertPoint(ir.function->getEntryBlock().getTerminator());
  while (std::ssize(ir.sizes) <= symbol)
    ir.sizes.push_back(ir.builder.Insert(new llvm::FreezeInst(llvm::PoisonValue::get(ir.builder.getInt64Ty()))));
  return {&e, ir.sizes[symbol]};
}

void on_gpu::record_fault(Emitter& e, Fault fault, Val index, Val extent) {
  llvm::Function& kernel = *e.ir().function;
  const auto field = [&](size_t offset) { return (Ptr{&e, kernel.getArg(kGpuFaults)} + offset).as(kI64); };
  Val is_reported = e.ir().may_fault;
  if (fault == Fault::kZeroDivisor)
    is_reported = both(is_reported, not_equal(Val{&e, kernel.getArg(kGpuChecksDivisors)}, 0));
  // Reading the record is slow, since it is in the host's memory.
  const Val earlier = load(field(offsetof(GpuFault, fault)), 1, is_reported);
  e.when(both(is_reported, equal(earlier, 0)), [&] {
    if (index) store(field(offsetof(GpuFault, bad_index)), index);
    if (extent) store(field(offsetof(GpuFault, bad_index_extent)), extent);
    store(field(offsetof(GpuFault, origin)), {&e, kernel.getArg(kGpuOrigin)});
    e.ir().builder.CreateIntrinsic(e.ir().builder.getVoidTy(), intrinsic::nvvm_membar_sys, {});
    store(field(offsetof(GpuFault, fault)), e.index(static_cast<int64_t>(fault)));
  });
}

void on_gpu::keep_rolled(llvm::BranchInst& latch) {
  llvm::LLVMContext& context = latch.getContext();
  llvm::MDNode* hint = llvm::MDNode::get(context, llvm::MDString::get(context, "llvm.loop.unroll.disable"));
  llvm::MDNode* loop = llvm::MDNode::getDistinct(context, {nullptr, hint});
  loop->replaceOperandWith(0, loop);
  latch.setMetadata(llvm::LLVMContext::MD_loop, loop);
}

std::string on_gpu::with_opaque_high_products(std::string_view ptx) {
  std::string changed;
  for (size_t found = 0; (found = ptx.find("mul.hi.u32")) != std::string_view::npos;) {
    const size_t name = ptx.find('%', found);
    const size_t end = ptx.find(';', found) + 1;
    changed += fmt::format("{0}\n\tmin.u32 \t{1}, {1}, 0xFFFFFFFE;", ptx.substr(0, end),
                           ptx.substr(name, ptx.find(',', name) - name));
    ptx.remove_prefix(end);
  }
  return changed += ptx;
}

Vals branch_with_fallback(Val is_usual, const std::function<Vals()>& usual, const std::function<Vals()>& fallback) {
  Emitter& e = *is_usual.emitter;
  return e.branch(is_usual, usual, [&] {
    const bool before = e.ir().keeps_loops_rolled;
    e.ir().keeps_loops_rolled = before || !known(is_usual);
    Vals results = fallback();
    e.ir().keeps_loops_rolled = before;
    return results;
  });
}

Val thread_index(Emitter& e) { return special_register(e, intrinsic::nvvm_read_ptx_sreg_tid_x); }
Val block_index(Emitter& e) { return special_register(e, intrinsic::nvvm_read_ptx_sreg_ctaid_x); }

void barrier(Emitter& e) {
  llvm::IRBuilder<>& builder = e.ir().builder;
#if LLVM_VERSION_MAJOR >= 21
  builder.CreateIntrinsic(builder.getVoidTy(), intrinsic::nvvm_barrier_cta_sync_aligned_all, {builder.getInt32(0)});
#else
  builder.CreateIntrinsic(builder.getVoidTy(), intrinsic::nvvm_barrier0, {});
#endif
}

Val shuffle_xor(Val x, int bits) { return shuffle(x, true, bits); }
Val shuffle_from(Val x, int thread) { return shuffle(x, false, thread); }

Ptr shared_array(Emitter& e, int64_t bytes) { return shared_variable(e, bytes); }

Ptr block_scratch(Val bytes) {
  Emitter& e = *bytes.emitter;
  const Val is_shared = bytes <= kMostSharedScratch;
  const Ptr shared = shared_variable(e, std::nullopt);
  const Ptr global = Ptr{&e, e.ir().function->getArg(kGpuScratch)} + block_index(e) * bytes;
  if (known(is_shared)) return select(is_shared, shared, global);
  const auto generic = [&](Ptr x) {
    return Ptr{&e, e.ir().builder.CreateAddrSpaceCast(x.ir, e.ir().builder.getPtrTy())};
  };
  return select(is_shared, generic(shared), generic(global));
}

void use_as_scratch(Ptr start) { start.emitter->ir().scratch = start; }

void report_faults_if(Emitter& e, Val condition) { e.ir().may_fault = condition; }

void copy_async(Ptr to, Ptr from, Val is_read) {
  llvm::IRBuilder<>& builder = to.emitter->ir().builder;
  const Val bytes = convert(is_read, kI32) * 16;
  builder.CreateIntrinsic(builder.getVoidTy(), intrinsic::nvvm_cp_async_cg_shared_global_16_s,
                          {to.ir, from.ir, bytes.ir});
}

void end_group_of_copies(Emitter& e) {
  llvm::IRBuilder<>& builder = e.ir().builder;
  builder.CreateIntrinsic(builder.getVoidTy(), intrinsic::nvvm_cp_async_commit_group, {});
}

void wait_for_copies(Emitter& e, int pending) {
  llvm::IRBuilder<>& builder = e.ir().builder;
  builder.CreateIntrinsic(builder.getVoidTy(), intrinsic::nvvm_cp_async_wait_group, {builder.getInt32(pending)});
}

std::array<Val, 4> load_matrices(Ptr row, bool transposes) {
  llvm::IRBuilder<>& builder = row.emitter->ir().builder;
  const intrinsic::ID id = transposes ? intrinsic::nvvm_ldmatrix_sync_aligned_m8n8_x4_trans_b16
                                      : intrinsic::nvvm_ldmatrix_sync_aligned_m8n8_x4_b16;
  return members_of(*row.emitter, builder.CreateIntrinsic(four_of(builder.getInt32Ty()), id, {row.ir}), kI32);
}

std::array<Val, 4> multiply_fragments(DType dtype, const std::array<Val, 4>& left, const std::array<Val, 2>& right,
                                      const std::array<Val, 4>& sums) {
  Emitter& e = *left[0].emitter;
  llvm::IRBuilder<>& builder = e.ir().builder;
  llvm::Type* pair = dtype == kF16 ? static_cast<llvm::Type*>(llvm::FixedVectorType::get(builder.getHalfTy(), 2))
                                   : builder.getInt32Ty();
  std::vector<llvm::Value*> arguments;
  for (const Val& word : left) arguments.push_back(builder.CreateBitCast(word.ir, pair));
  for (const Val& word : right) arguments.push_back(builder.CreateBitCast(word.ir, pair));
  for (const Val& sum : sums) arguments.push_back(sum.ir);
  const intrinsic::ID id =
      dtype == kF16 ? intrinsic::nvvm_mma_m16n8k16_row_col_f32_f32 : intrinsic::nvvm_mma_m16n8k16_row_col_bf16;
  return members_of(e, builder.CreateIntrinsic(four_of(builder.getFloatTy()), id, arguments), kF32);
}

void end_gpu_kernel(Emitter& e, int threads) {
  Emitter::Ir& ir = e.ir();
  llvm::Function& draft = *ir.function;
  std::vector<llvm::Type*> parameters = draft.getFunctionType()->params();
  parameters.insert(parameters.end(), ir.sizes.size(), ir.builder.getInt64Ty());
  require<Unsupported>(parameters.size() <= kMostParameters, "a GPU's kernel can take {} buffers and sizes, not {}",
                       kMostParameters - kGpuFirstBuffer, parameters.size() - kGpuFirstBuffer);
  ir.function = llvm::Function::Create(llvm::FunctionType::get(ir.builder.getVoidTy(), parameters, false),
                                       llvm::Function::ExternalLinkage, "", ir.module);
  llvm::Function& kernel = *ir.function;
  kernel.takeName(&draft);
  kernel.setDoesNotThrow();
  kernel.setConvergent();
  kernel.splice(kernel.begin(), &draft);
  for (llvm::Argument& parameter : draft.args()) parameter.replaceAllUsesWith(kernel.getArg(parameter.getArgNo()));
  for (size_t symbol = 0; symbol < ir.sizes.size(); ++symbol) {
    ir.sizes[symbol]->replaceAllUsesWith(kernel.getArg(draft.arg_size() + symbol));
    ir.sizes[symbol]->eraseFromParent();
  }
  draft.eraseFromParent();

  // LLVM reads the calling convention and the attribute from version 21 on, and the annotations before.
  kernel.setCallingConv(llvm::CallingConv::PTX_Kernel);
  kernel.addFnAttr("nvvm.reqntid", std::to_string(threads));
  annotate(kernel, "kernel", 1);
  annotate(kernel, "reqntidx", threads);
}

}  // namespace fusee::codegen
