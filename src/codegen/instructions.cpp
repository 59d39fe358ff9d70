// The free functions of emitter.h: arithmetic, lanes and memory.
#include <bit>
#include <numeric>

#include "codegen/emitter_ir.h"
#include "support/error.h"

namespace fusee::codegen {
namespace {

using llvm::Intrinsic::ID;

llvm::IRBuilder<>& builder_of(Emitter* emitter) { return emitter->ir().builder; }

Val like(Val x, llvm::Value* ir) { return {x.emitter, ir, x.dtype, x.lanes}; }
Val bool_like(Val x, llvm::Value* ir) { return {x.emitter, ir, DType::kBool, x.lanes}; }

/// Converts the arguments to Vals of one dtype and one number of lanes.
template <size_t N>
std::array<Val, N> unify(const std::array<const Arg*, N>& arguments, Val fallback = {}) {
  Val model = fallback;
  int lanes = fallback.lanes;
  for (const Arg* argument : arguments) {
    if (argument->value()) model = argument->value();
    lanes = std::max(lanes, argument->value().lanes);
  }
  invariant(model.emitter != nullptr, "numbers need a Val beside them");
  std::array<Val, N> values;
  for (size_t i = 0; i < N; ++i) {
    values[i] = splat(arguments[i]->or_constant(*model.emitter, model.dtype), lanes);
    invariant(values[i].dtype == model.dtype, "an instruction's operands differ in dtype");
  }
  return values;
}

Val intrinsic(ID id, Val x) { return like(x, builder_of(x.emitter).CreateUnaryIntrinsic(id, x.ir)); }

/// Folds integer identities such as x * 1 and x + 0. Index arithmetic has many, and no LLVM pass runs to remove them.
std::optional<Val> fold_identity(Instruction instruction, Val a, Val b) {
  if (is_float(a.dtype)) return std::nullopt;
  const auto is = [](Val x, int64_t value) {
    const auto* constant = llvm::dyn_cast<llvm::Constant>(x.ir);
    return constant && (value == 0 ? constant->isNullValue() : constant->isOneValue());
  };
  const bool ands = instruction == Instruction::kAnd && a.dtype == DType::kBool;
  if (instruction == Instruction::kMul || ands) {
    if (is(a, 0) || is(b, 1)) return a;
    if (is(b, 0) || is(a, 1)) return b;
  }
  if (instruction == Instruction::kAdd && is(a, 0)) return b;
  if ((instruction == Instruction::kAdd || instruction == Instruction::kSub) && is(b, 0)) return a;
  if (instruction == Instruction::kDiv && is(b, 1)) return a;
  return std::nullopt;
}

bool always(Val mask) {
  return !mask || (llvm::isa<llvm::Constant>(mask.ir) && llvm::cast<llvm::Constant>(mask.ir)->isAllOnesValue());
}

/// The number of set lanes, if the mask is a constant and those lanes all come first.
std::optional<int> known_prefix(Val mask) {
  const auto* lanes = llvm::dyn_cast<llvm::Constant>(mask.ir);
  int count = 0;
  for (int i = 0; i < mask.lanes; ++i) {
    const auto* bit = lanes ? llvm::dyn_cast_or_null<llvm::ConstantInt>(lanes->getAggregateElement(i)) : nullptr;
    if (!bit || (bit->isOne() && count++ != i)) return std::nullopt;
  }
  return count;
}

/// Where part of a load's mask folds to a constant late, LLVM 19's AVX2 back end may take false lanes for true and
/// read the whole register. A fence, which costs no instruction, keeps the mask from folding.
llvm::Value* unfoldable_mask(Val mask, DType loaded) {
  Emitter& e = *mask.emitter;
  if (e.target().base != Isa::kAvx2 || size_of(loaded) < 4 || llvm::isa<llvm::Constant>(mask.ir)) return mask.ir;
  llvm::IRBuilder<>& builder = e.ir().builder;
  llvm::Type* reals = e.ir().memory_type(size_of(loaded) == 4 ? DType::kF32 : DType::kF64, mask.lanes);
  llvm::Type* integers = llvm::VectorType::getInteger(llvm::cast<llvm::VectorType>(reals));
  llvm::Value* signs = builder.CreateBitCast(builder.CreateSExt(mask.ir, integers), reals);
  return builder.CreateIsNeg(builder.CreateBitCast(builder.CreateArithmeticFence(signs, reals), integers));
}

/// Tensors that are mapped from a file may start at any byte. On our targets, assuming more alignment would gain
/// nothing.
constexpr llvm::Align kAnyAddress;

/// A GPU's buffers are aligned at least to their elements.
llvm::Align alignment_of(Ptr pointer, int lanes) {
  if (!pointer.emitter->target().is_gpu()) return kAnyAddress;
  const int bytes = size_of(pointer.dtype) * (pointer.is_aligned ? lanes : 1);
  return llvm::Align(std::min(bytes, pointer.emitter->target().vector_bytes));
}

/// For a GPU, which has no masks: a vector of `lanes` from one guarded load for each.
Val load_by_lanes(int lanes, Val mask, const std::function<Ptr(int lane)>& address) {
  Val result;
  for (int i = 0; i < lanes; ++i) {
    const Val element = load(address(i), 1, mask ? lane(mask, i) : Val());
    result = i == 0 ? splat(element, lanes) : with_lane(result, i, element);
  }
  return result;
}

void store_by_lanes(int lanes, Val value, Val mask, const std::function<Ptr(int lane)>& address) {
  for (int i = 0; i < lanes; ++i) store(address(i), lane(value, i), mask ? lane(mask, i) : Val());
}

Val from_memory(Ptr pointer, llvm::Value* loaded, int lanes) {
  const bool is_bool = pointer.dtype == DType::kBool;
  const Val value{pointer.emitter, loaded, is_bool ? DType::kU8 : pointer.dtype, lanes};
  return is_bool ? not_equal(value, 0) : value;
}

llvm::Value* to_memory(Ptr pointer, Val value) {
  invariant(value.dtype == pointer.dtype, "a store's value is not of its pointer's dtype");
  return (value.dtype == DType::kBool ? convert(value, DType::kU8) : value).ir;
}

llvm::Value* element_addresses(Ptr base, Val offsets) {
  return builder_of(base.emitter).CreateGEP(base.emitter->ir().memory_type(base.dtype), base.ir, offsets.ir);
}

}  // namespace

Val Arg::or_constant(Emitter& emitter, DType dtype) const { return value_ ? value_ : emitter.constant(dtype, number_); }

Val binary(Instruction instruction, const Arg& left, const Arg& right) {
  const auto [a, b] = unify<2>({&left, &right});
  if (const std::optional<Val> folded = fold_identity(instruction, a, b)) return *folded;
  using Op = llvm::Instruction;
  using Compare = llvm::CmpInst;
  llvm::IRBuilder<>& builder = builder_of(a.emitter);
  const auto pick = [dtype = a.dtype](auto for_float, auto for_signed, auto for_unsigned) {
    if (is_float(dtype)) return for_float;
    return is_unsigned(dtype) ? for_unsigned : for_signed;
  };
  const auto compute = [&, a = a, b = b](Op::BinaryOps op) { return like(a, builder.CreateBinOp(op, a.ir, b.ir)); };
  const auto compare = [&, a = a, b = b](Compare::Predicate p) {
    return bool_like(a, builder.CreateCmp(p, a.ir, b.ir));
  };
  switch (instruction) {
    case Instruction::kAdd: return compute(pick(Op::FAdd, Op::Add, Op::Add));
    case Instruction::kSub: return compute(pick(Op::FSub, Op::Sub, Op::Sub));
    case Instruction::kMul: return compute(pick(Op::FMul, Op::Mul, Op::Mul));
    case Instruction::kDiv: return compute(pick(Op::FDiv, Op::SDiv, Op::UDiv));
    case Instruction::kRem: return compute(pick(Op::FRem, Op::SRem, Op::URem));
    case Instruction::kAnd: return compute(Op::And);
    case Instruction::kOr: return compute(Op::Or);
    case Instruction::kXor: return compute(Op::Xor);
    case Instruction::kShl: return compute(Op::Shl);
    case Instruction::kShr: return compute(is_unsigned(a.dtype) ? Op::LShr : Op::AShr);
    case Instruction::kEqual: return compare(pick(Compare::FCMP_OEQ, Compare::ICMP_EQ, Compare::ICMP_EQ));
    case Instruction::kNotEqual: return compare(pick(Compare::FCMP_UNE, Compare::ICMP_NE, Compare::ICMP_NE));
    case Instruction::kLess: return compare(pick(Compare::FCMP_OLT, Compare::ICMP_SLT, Compare::ICMP_ULT));
    case Instruction::kLessEqual: return compare(pick(Compare::FCMP_OLE, Compare::ICMP_SLE, Compare::ICMP_ULE));
    case Instruction::kMin: return select(a < b, a, b);
    case Instruction::kMax: return select(a > b, a, b);
    case Instruction::kCopySign: return like(a, builder.CreateCopySign(a.ir, b.ir));
  }
  internal_error("an instruction is unknown");
}

Val operator-(Val x) { return is_float(x.dtype) ? like(x, builder_of(x.emitter).CreateFNeg(x.ir)) : 0 - x; }
Val operator~(Val x) { return like(x, builder_of(x.emitter).CreateNot(x.ir)); }
Val abs(Val x) { return is_float(x.dtype) ? intrinsic(llvm::Intrinsic::fabs, x) : select(x < 0, -x, x); }
Val sqrt(Val x) { return intrinsic(llvm::Intrinsic::sqrt, x); }
Val floor(Val x) { return intrinsic(llvm::Intrinsic::floor, x); }
Val ceil(Val x) { return intrinsic(llvm::Intrinsic::ceil, x); }
Val trunc(Val x) { return intrinsic(llvm::Intrinsic::trunc, x); }
Val round_even(Val x) { return intrinsic(llvm::Intrinsic::roundeven, x); }
Val is_nan(Val x) { return bool_like(x, builder_of(x.emitter).CreateFCmpUNO(x.ir, x.ir)); }

Val fma(const Arg& a, const Arg& b, const Arg& c) {
  const auto [x, y, z] = unify<3>({&a, &b, &c});
  if (!x.emitter->target().has_fma) return x * y + z;
  return like(x, builder_of(x.emitter).CreateIntrinsic(llvm::Intrinsic::fma, {x.ir->getType()}, {x.ir, y.ir, z.ir}));
}

Val select(Val condition, const Arg& if_true, const Arg& if_false) {
  const auto [a, b] = unify<2>({&if_true, &if_false}, {condition.emitter, nullptr, DType::kI64, condition.lanes});
  if (const std::optional<int64_t> taken = known(condition)) return *taken != 0 ? a : b;
  // A scalar condition on vectors would become a branch, which splits the block that LLVM schedules.
  return like(a, builder_of(a.emitter).CreateSelect(splat(condition, a.lanes).ir, a.ir, b.ir));
}

Val convert(Val x, DType to) {
  if (x.dtype == to) return x;
  if (to == DType::kBool) return not_equal(x, 0);
  if (x.lanes > 2 && x.emitter->target().is_gpu()) {
    // LLVM 19 merges the conversion of a long vector with its load, and then leaves the conversion out.
    Val result = x.emitter->constant(to, int64_t{0}, x.lanes);
    for (int i = 0; i < x.lanes; ++i) result = with_lane(result, i, convert(lane(x, i), to));
    return result;
  }
  Emitter::Ir& ir = x.emitter->ir();
  llvm::IRBuilder<>& builder = ir.builder;
  llvm::Type* type = ir.type(to, x.lanes);
  const bool to_bf16 = to == DType::kBF16 && x.emitter->target().is_gpu();
  llvm::Type* f16 = type->getWithNewType(to_bf16 ? builder.getBFloatTy() : builder.getHalfTy());
  llvm::Value* result = nullptr;
  if (is_half(x.dtype) || is_half(to)) {
    invariant(x.emitter->target().has_f16_conversion && (x.dtype == DType::kF16 || to == DType::kF16 || to_bf16) &&
                  (x.dtype == DType::kF32 || to == DType::kF32),
              "no instruction converts these dtypes");
    result = to == DType::kF32 ? builder.CreateFPExt(builder.CreateBitCast(x.ir, f16), type)
                               : builder.CreateBitCast(builder.CreateFPTrunc(x.ir, f16), type);
  } else {
    const auto opcode = llvm::CastInst::getCastOpcode(x.ir, !is_unsigned(x.dtype), type, !is_unsigned(to));
    result = builder.CreateCast(opcode, x.ir, type);
    if (is_float(x.dtype) && !is_float(to)) result = builder.CreateFreeze(result);
  }
  return {x.emitter, result, to, x.lanes};
}

Val bitcast(Val x, DType to) {
  const int lanes = x.lanes * size_of(x.dtype) / size_of(to);
  return {x.emitter, builder_of(x.emitter).CreateBitCast(x.ir, x.emitter->ir().type(to, lanes)), to, lanes};
}

Val splat(Val x, int lanes) {
  if (x.lanes == lanes) return x;
  invariant(x.lanes == 1, "vectors differ in width");
  return {x.emitter, builder_of(x.emitter).CreateVectorSplat(lanes, x.ir), x.dtype, lanes};
}

Val pick_lanes(Val a, Val b, std::span<const int> picks) {
  if (picks.size() == 1) return picks[0] < a.lanes ? lane(a, picks[0]) : lane(b, picks[0] - a.lanes);
  llvm::IRBuilder<>& builder = builder_of(a.emitter);
  const auto vector = [&](Val x) { return x.lanes == 1 ? builder.CreateVectorSplat(1, x.ir) : x.ir; };
  return {a.emitter, builder.CreateShuffleVector(vector(a), vector(b), llvm::ArrayRef(picks.data(), picks.size())),
          a.dtype, static_cast<int>(picks.size())};
}

Val lane_range(Val x, int first, int count) {
  if (count == x.lanes) return x;
  std::vector<int> picks(count);
  std::iota(picks.begin(), picks.end(), first);
  return pick_lanes(x, x, picks);
}

Val join(Val low, Val high) {
  std::vector<int> picks(low.lanes + high.lanes);
  std::iota(picks.begin(), picks.end(), 0);
  return pick_lanes(low, high, picks);
}

Val lane(Val x, const Arg& index) {
  if (x.lanes == 1) return x;
  const Val position = index.or_constant(*x.emitter, DType::kI64);
  return {x.emitter, builder_of(x.emitter).CreateExtractElement(x.ir, position.ir), x.dtype};
}

Val with_lane(Val x, const Arg& index, Val value) {
  if (x.lanes == 1) return value;
  const Val position = index.or_constant(*x.emitter, DType::kI64);
  return like(x, builder_of(x.emitter).CreateInsertElement(x.ir, value.ir, position.ir));
}

Val any(Val mask) {
  if (mask.lanes > 1 && mask.emitter->target().is_gpu())
    return any(lane_range(mask, 0, mask.lanes / 2)) | any(lane_range(mask, mask.lanes / 2, mask.lanes / 2));
  return mask.lanes == 1 ? mask : Val{mask.emitter, builder_of(mask.emitter).CreateOrReduce(mask.ir), DType::kBool};
}

Val call_intrinsic(std::string_view name, std::initializer_list<Val> arguments) {
#if LLVM_VERSION_MAJOR >= 20
  const llvm::Intrinsic::ID id = llvm::Intrinsic::lookupIntrinsicID(name);
#else
  const llvm::Intrinsic::ID id = llvm::Function::lookupIntrinsicID(name);
#endif
  invariant(id != llvm::Intrinsic::not_intrinsic, "LLVM has no such intrinsic");
  Val result = *arguments.begin();
  Emitter::Ir& ir = result.emitter->ir();
  const llvm::FunctionType* signature =
      llvm::Intrinsic::isOverloaded(id) ? nullptr : llvm::Intrinsic::getType(ir.context, id);
  llvm::SmallVector<llvm::Value*, 3> values;
  for (const Val& argument : arguments) {
    llvm::Type* type = signature ? signature->getParamType(values.size()) : argument.ir->getType();
    if (!signature && argument.dtype == DType::kBF16) type = type->getWithNewType(ir.builder.getBFloatTy());
    values.push_back(ir.builder.CreateBitCast(argument.ir, type));
  }
  result.ir = ir.builder.CreateIntrinsic(signature ? signature->getReturnType() : result.ir->getType(), id, values);
  return result;
}

Ptr operator+(Ptr pointer, const Arg& elements) {
  const Val offset = elements.or_constant(*pointer.emitter, DType::kI64);
  invariant(offset.lanes == 1, "a pointer moves by a scalar");
  if (known(offset) != 0) pointer.ir = element_addresses(pointer, offset);
  return pointer;
}

Ptr select(Val condition, Ptr if_true, Ptr if_false) {
  if (const std::optional<int64_t> taken = known(condition)) return *taken != 0 ? if_true : if_false;
  return {if_true.emitter, builder_of(if_true.emitter).CreateSelect(condition.ir, if_true.ir, if_false.ir),
          if_true.dtype};
}

Val address_of(Ptr pointer) {
  llvm::IRBuilder<>& builder = builder_of(pointer.emitter);
  return {pointer.emitter, builder.CreatePtrToInt(pointer.ir, builder.getInt64Ty())};
}

Ptr pointer_to(Val address, DType dtype) {
  llvm::IRBuilder<>& builder = builder_of(address.emitter);
  return {address.emitter, builder.CreateIntToPtr(address.ir, builder.getPtrTy()), dtype};
}

Val load(Ptr pointer, int lanes, Val mask) {
  Emitter& e = *pointer.emitter;
  llvm::Type* type = e.ir().memory_type(pointer.dtype, lanes);
  llvm::IRBuilder<>& builder = e.ir().builder;
  if (always(mask))
    return from_memory(pointer, builder.CreateAlignedLoad(type, pointer.ir, alignment_of(pointer, lanes)), lanes);
  if (mask.lanes == 1) {
    return e.branch(
        mask, [&] { return Vals{load(pointer, lanes)}; },
        [&] { return Vals{e.constant(pointer.dtype, int64_t{0}, lanes)}; })[0];
  }
  if (e.target().is_gpu()) return load_by_lanes(lanes, mask, [&](int i) { return pointer + i; });
  llvm::Constant* zeros = llvm::Constant::getNullValue(type);
  llvm::Value* active = unfoldable_mask(mask, pointer.dtype);
  return from_memory(pointer, builder.CreateMaskedLoad(type, pointer.ir, kAnyAddress, active, zeros), lanes);
}

void store(Ptr pointer, Val value, Val mask) {
  llvm::IRBuilder<>& builder = builder_of(pointer.emitter);
  if (always(mask)) {
    builder.CreateAlignedStore(to_memory(pointer, value), pointer.ir, alignment_of(pointer, value.lanes));
  } else if (mask.lanes == 1) {
    pointer.emitter->when(mask, [&] { store(pointer, value); });
  } else if (pointer.emitter->target().is_gpu()) {
    store_by_lanes(mask.lanes, value, mask, [&](int i) { return pointer + i; });
  } else if (const std::optional<int> count = known_prefix(mask);
             count && pointer.emitter->target().base == Isa::kAvx2) {
    // AVX2's masked store is slow on AMD's cores. The fence keeps LLVM from redoing the whole formula for each piece.
    Val whole = splat(value, mask.lanes);
    if (whole.ir->getType()->isFPOrFPVectorTy())
      whole.ir = builder.CreateArithmeticFence(whole.ir, whole.ir->getType());
    for (int done = 0; done < *count;) {
      const int piece = static_cast<int>(std::bit_floor<unsigned>(*count - done));
      store(pointer + done, lane_range(whole, done, piece));
      done += piece;
    }
  } else {
    builder.CreateMaskedStore(to_memory(pointer, splat(value, mask.lanes)), pointer.ir, kAnyAddress, mask.ir);
  }
}

Val gather(Ptr base, Val offsets, Val mask) {
  if (offsets.lanes == 1) return load(base + offsets, 1, mask);
  if (base.emitter->target().is_gpu())
    return load_by_lanes(offsets.lanes, mask, [&](int i) { return base + lane(offsets, i); });
  llvm::Type* type = base.emitter->ir().memory_type(base.dtype, offsets.lanes);
  llvm::Value* loaded =
      builder_of(base.emitter)
          .CreateMaskedGather(type, element_addresses(base, offsets), kAnyAddress,
                              mask ? splat(mask, offsets.lanes).ir : nullptr, llvm::Constant::getNullValue(type));
  return from_memory(base, loaded, offsets.lanes);
}

void scatter(Ptr base, Val offsets, Val value, Val mask) {
  if (offsets.lanes == 1) return store(base + offsets, value, mask);
  if (base.emitter->target().is_gpu())
    return store_by_lanes(offsets.lanes, value, mask, [&](int i) { return base + lane(offsets, i); });
  builder_of(base.emitter)
      .CreateMaskedScatter(to_memory(base, splat(value, offsets.lanes)), element_addresses(base, offsets), kAnyAddress,
                           mask ? splat(mask, offsets.lanes).ir : nullptr);
}

void prefetch(Ptr pointer) {
  llvm::IRBuilder<>& builder = builder_of(pointer.emitter);
  const auto read = builder.getInt32(0);
  const auto second_level = builder.getInt32(2);
  const auto data = builder.getInt32(1);
  builder.CreateIntrinsic(llvm::Intrinsic::prefetch, {builder.getPtrTy()}, {pointer.ir, read, second_level, data});
}

}  // namespace fusee::codegen
