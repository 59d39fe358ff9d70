// The kernel's function, its frame and its control flow. Single instructions are in instructions.cpp.
#include "codegen/emitter.h"

#include <llvm/IR/MDBuilder.h>

#include <cstddef>

#include "codegen/emitter_ir.h"
#include "graph/scalar.h"
#include "support/error.h"

namespace fusee::codegen {
namespace {

Ptr frame_field(Emitter& e, size_t offset) {
  return (Ptr{&e, e.ir().function->getArg(0), DType::kU8} + offset).as(DType::kI64);
}

/// Reads the frame's field, or element `position` of the array that the field points to.
/// The read is at the top of the function, so that it is outside every loop.
llvm::Value* read_frame(Emitter& e, size_t field, std::optional<int> position, llvm::Type* type) {
  llvm::IRBuilder<>& builder = e.ir().builder;
  const llvm::IRBuilder<>::InsertPointGuard restore(builder);
  builder.SetInsertPoint(e.ir().function->getEntryBlock().getTerminator());
  const auto read = [&](Ptr address, llvm::Type* result) {
    llvm::LoadInst* value = builder.CreateLoad(result, address.ir);
    value->setMetadata(llvm::LLVMContext::MD_invariant_load, llvm::MDNode::get(e.ir().context, {}));
    return value;
  };
  Ptr address = frame_field(e, field);
  if (position) address = Ptr{&e, read(address, builder.getPtrTy()), DType::kI64} + *position;
  return read(address, type);
}

llvm::BasicBlock* new_block(Emitter& e, const char* name) {
  return llvm::BasicBlock::Create(e.ir().context, name, e.ir().function);
}

struct Arrival {
  llvm::BasicBlock* from;
  Vals values;
};

/// Continues in `block`, and returns a phi node for each value that its predecessors pass in.
Vals merge(Emitter& e, llvm::BasicBlock* block, std::initializer_list<Arrival> arrivals) {
  llvm::IRBuilder<>& builder = e.ir().builder;
  builder.SetInsertPoint(block);
  Vals merged = arrivals.begin()->values;
  for (size_t i = 0; i < merged.size(); ++i) {
    llvm::PHINode* phi = builder.CreatePHI(merged[i].ir->getType(), 2);
    for (const Arrival& arrival : arrivals) {
      invariant(arrival.values.size() == merged.size() && arrival.values[i].ir->getType() == phi->getType(),
                "control flow merges values of different types");
      phi->addIncoming(arrival.values[i].ir, arrival.from);
    }
    merged[i].ir = phi;
  }
  return merged;
}

}  // namespace

llvm::Type* Emitter::Ir::type(DType dtype, int lanes) {
  llvm::Type* element = builder.getIntNTy(dtype == DType::kBool ? 1 : 8 * size_of(dtype));
  if (dtype == DType::kF32) element = builder.getFloatTy();
  if (dtype == DType::kF64) element = builder.getDoubleTy();
  return lanes == 1 ? element : llvm::FixedVectorType::get(element, lanes);
}

Emitter::Emitter(const Target& target, const std::string& name, int buffers)
    : target_(target), ir_(std::make_unique<Ir>(name)) {
  llvm::IRBuilder<>& builder = ir_->builder;
  auto* signature = llvm::FunctionType::get(builder.getVoidTy(),
                                            {builder.getPtrTy(), builder.getInt64Ty(), builder.getInt64Ty()}, false);
  if (target.is_gpu()) signature = on_gpu::kernel_signature(*ir_, buffers);
  ir_->function = llvm::Function::Create(signature, llvm::Function::ExternalLinkage, name, ir_->module);
  ir_->function->setDoesNotThrow();
  ir_->function->addFnAttr("no-jump-tables", "true");
  ir_->function->addFnAttr("tune-cpu", "generic");
  if (target.base == Isa::kAvx512) {
    // Without these, LLVM splits 512-bit vectors in two.
    ir_->function->addFnAttr("min-legal-vector-width", "512");
    ir_->function->addFnAttr("prefer-vector-width", "512");
  }
  builder.SetInsertPoint(new_block(*this, "frame"));
  llvm::BasicBlock* body = new_block(*this, "start");
  builder.CreateBr(body);
  builder.SetInsertPoint(body);
}

Emitter::~Emitter() = default;

Val Emitter::constant(DType dtype, Scalar value, int lanes) {
  llvm::Type* type = ir_->type(dtype, lanes);
  value = fusee::convert(value, dtype);
  if (is_float(dtype) && !is_half(dtype))
    return {this, llvm::ConstantFP::get(type, std::get<double>(value)), dtype, lanes};
  uint64_t bits = 0;
  store_scalar(&bits, dtype, 0, value);
  return {this, llvm::ConstantInt::get(type, bits), dtype, lanes};
}

Val Emitter::lane_numbers(DType dtype, int lanes) {
  if (lanes == 1) return constant(dtype, int64_t{0});
  llvm::SmallVector<llvm::Constant*, 64> numbers;
  for (int64_t i = 0; i < lanes; ++i) numbers.push_back(llvm::cast<llvm::Constant>(constant(dtype, i).ir));
  return {this, llvm::ConstantVector::get(numbers), dtype, lanes};
}

Val Emitter::first_lanes(Val count, int lanes) {
  return lane_numbers(DType::kI32, lanes) < convert(count, DType::kI32);
}

Val Emitter::first_task() { return {this, ir_->function->getArg(1)}; }
Val Emitter::end_task() { return {this, ir_->function->getArg(2)}; }

Val Emitter::follows_previous(Val task) {
  const Val resumes{this, read_frame(*this, offsetof(KernelFrame, resumes), std::nullopt, ir_->builder.getInt64Ty())};
  return (task > first_task()) | not_equal(resumes, 0);
}

Val Emitter::continues_step(Val task) {
  const Val continues{
      this, read_frame(*this, offsetof(KernelFrame, continues_step), std::nullopt, ir_->builder.getInt64Ty())};
  return (task > first_task()) | not_equal(continues, 0);
}

Ptr Emitter::buffer(int slot, DType dtype) {
  if (target_.is_gpu()) return {this, ir_->function->getArg(kGpuFirstBuffer + slot), dtype};
  return {this, read_frame(*this, offsetof(KernelFrame, buffers), slot, ir_->builder.getPtrTy()), dtype};
}

Val Emitter::size(int symbol) {
  if (target_.is_gpu()) return on_gpu::size(*this, symbol);
  return {this, read_frame(*this, offsetof(KernelFrame, sizes), symbol, ir_->builder.getInt64Ty())};
}

Ptr Emitter::sizes() {
  return {this, read_frame(*this, offsetof(KernelFrame, sizes), std::nullopt, ir_->builder.getPtrTy()), DType::kI64};
}

Ptr Emitter::table(std::span<const int64_t> values) {
  llvm::Constant* array = llvm::ConstantDataArray::get(ir_->context, llvm::ArrayRef(values.data(), values.size()));
  auto* global =
      new llvm::GlobalVariable(ir_->module, array->getType(), true, llvm::GlobalValue::PrivateLinkage, array);
  return {this, global, DType::kI64};
}

Ptr Emitter::scratch() {
  if (target_.is_gpu()) return ir_->scratch;
  return {this, read_frame(*this, offsetof(KernelFrame, scratch), std::nullopt, ir_->builder.getPtrTy())};
}

Val Emitter::call(MathFunction function, std::span<const Val> arguments) {
  if (target_.is_gpu()) return on_gpu::call(*this, function, arguments);
  const DType dtype = arguments[0].dtype;
  const int entry = 2 * static_cast<int>(function) + (dtype == DType::kF64 ? 1 : 0);
  llvm::Value* callee = read_frame(*this, offsetof(KernelFrame, math), entry, ir_->builder.getPtrTy());
  llvm::SmallVector<llvm::Value*, 2> values;
  for (const Val& argument : arguments) values.push_back(argument.ir);
  const llvm::SmallVector<llvm::Type*, 2> types(arguments.size(), ir_->type(dtype));
  return {this, ir_->builder.CreateCall(llvm::FunctionType::get(types[0], types, false), callee, values), dtype};
}

void Emitter::record_fault(Fault fault, Val index, Val extent) {
  if (target_.is_gpu()) return on_gpu::record_fault(*this, fault, index, extent);
  store(frame_field(*this, offsetof(KernelFrame, fault)), this->index(static_cast<int64_t>(fault)));
  if (index) store(frame_field(*this, offsetof(KernelFrame, bad_index)), index);
  if (extent) store(frame_field(*this, offsetof(KernelFrame, bad_index_extent)), extent);
}

Vals Emitter::fold(const Arg& begin, const Arg& end, int64_t step, Vals state,
                   const std::function<Vals(Val, const Vals&)>& body) {
  const Val first = begin.or_constant(*this, DType::kI64);
  const Val last = end.or_constant(*this, DType::kI64);
  if (known(first) && known(last) && *known(last) - *known(first) <= step) {
    return *known(first) < *known(last) ? body(first, state) : state;
  }
  // No pass rotates loops for us, so the test goes at the bottom, behind a guard.
  const auto iterate = [&] {
    llvm::IRBuilder<>& builder = ir_->builder;
    Vals entering = state;
    entering.push_back(first);
    llvm::BasicBlock* header = new_block(*this, "loop");
    llvm::BasicBlock* before = builder.GetInsertBlock();
    builder.CreateBr(header);
    const Vals current = merge(*this, header, {{before, entering}});
    Vals next = body(current.back(), Vals(current.begin(), current.end() - 1));
    next.push_back(current.back() + step);
    invariant(next.size() == current.size(), "a loop's body changes the number of its values");
    for (size_t i = 0; i < next.size(); ++i) {
      invariant(next[i].ir->getType() == current[i].ir->getType(), "a loop's body changes the type of a value");
      llvm::cast<llvm::PHINode>(current[i].ir)->addIncoming(next[i].ir, builder.GetInsertBlock());
    }
    llvm::BasicBlock* after = new_block(*this, "done");
    llvm::BranchInst* latch = builder.CreateCondBr((next.back() < last).ir, header, after);
    if (ir_->keeps_loops_rolled) on_gpu::keep_rolled(*latch);
    builder.SetInsertPoint(after);
    next.pop_back();
    return next;
  };
  return branch(first < last, iterate, [&] { return state; });
}

void Emitter::loop(const Arg& begin, const Arg& end, int64_t step, const std::function<void(Val)>& body) {
  fold(begin, end, step, {}, [&](Val i, const Vals&) {
    body(i);
    return Vals();
  });
}

Vals Emitter::branch(Val condition, const std::function<Vals()>& if_true, const std::function<Vals()>& if_false,
                     Odds odds) {
  invariant(condition.lanes == 1, "a branch needs a scalar condition");
  if (const std::optional<int64_t> taken = known(condition)) return *taken != 0 ? if_true() : if_false();
  llvm::IRBuilder<>& builder = ir_->builder;
  llvm::BasicBlock* yes = new_block(*this, "then");
  llvm::BasicBlock* no = new_block(*this, "else");
  llvm::BasicBlock* after = new_block(*this, "endif");
  builder.CreateCondBr(condition.ir, yes, no,
                       odds == Odds::kRarely ? llvm::MDBuilder(ir_->context).createBranchWeights(1, 2000) : nullptr);
  const auto side = [&](llvm::BasicBlock* block, const std::function<Vals()>& body) {
    builder.SetInsertPoint(block);
    const auto newest = std::prev(ir_->function->end());
    Vals values = body();
    builder.CreateBr(after);
    ir_->closed_blocks.insert(block);
    for (auto added = std::next(newest); added != ir_->function->end(); ++added) ir_->closed_blocks.insert(&*added);
    return Arrival{builder.GetInsertBlock(), std::move(values)};
  };
  return merge(*this, after, {side(yes, if_true), side(no, if_false)});
}

void Emitter::when(Val condition, const std::function<void()>& body, Odds odds) {
  const auto taken = [&] {
    body();
    return Vals();
  };
  branch(condition, taken, [] { return Vals(); }, odds);
}

llvm::Module& Emitter::finish() {
  ir_->builder.CreateRetVoid();
  return ir_->module;
}

std::optional<int64_t> known(Val x) {
  const auto* constant = llvm::dyn_cast<llvm::ConstantInt>(x.ir);
  if (!constant || x.lanes != 1) return std::nullopt;
  return is_unsigned(x.dtype) ? static_cast<int64_t>(constant->getZExtValue()) : constant->getSExtValue();
}

std::optional<Scalar> known_in_every_lane(Val x) {
  const auto* constant = llvm::dyn_cast<llvm::Constant>(x.ir);
  if (constant && x.lanes != 1) constant = constant->getSplatValue();
  if (const auto* real = llvm::dyn_cast_or_null<llvm::ConstantFP>(constant)) return real->getValue().convertToDouble();
  const auto* integer = llvm::dyn_cast_or_null<llvm::ConstantInt>(constant);
  if (!integer) return std::nullopt;
  const uint64_t bits = integer->getZExtValue();
  return load_scalar(&bits, x.dtype, 0);
}

}  // namespace fusee::codegen
