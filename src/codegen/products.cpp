#include "codegen/products.h"

#include <llvm/IR/IntrinsicsX86.h>

#include "codegen/emitter_ir.h"

namespace fusee::codegen {
namespace {

using enum DType;

/// An x86 intrinsic takes one register, so `instruction` is applied to each in turn.
Val by_register(Val a, Val b, Val c, Val (*instruction)(Val, Val, Val)) {
  if (a.lanes * size_of(a.dtype) <= Target::of(a.emitter->target().isa).vector_bytes) return instruction(a, b, c);
  const auto half = [&](int first) {
    const auto of = [&](Val x) { return lane_range(x, first, a.lanes / 2); };
    return by_register(of(a), of(b), of(c), instruction);
  };
  const Val low = half(0);
  return join(low, half(a.lanes / 2));
}

/// The result is like the first argument. Each is passed as the vector that the intrinsic declares.
Val call_intrinsic(llvm::Intrinsic::ID id, std::initializer_list<Val> arguments) {
  Val result = *arguments.begin();
  Emitter::Ir& ir = result.emitter->ir();
  const llvm::FunctionType* signature = llvm::Intrinsic::getType(ir.context, id);
  llvm::SmallVector<llvm::Value*, 3> values;
  for (const Val& argument : arguments) {
    values.push_back(ir.builder.CreateBitCast(argument.ir, signature->getParamType(values.size())));
  }
  result.ir = ir.builder.CreateIntrinsic(signature->getReturnType(), id, values);
  return result;
}

Val add_pairs(Val a, Val b, Val c) {
  const Isa isa = a.emitter->target().base;
  llvm::Intrinsic::ID id = llvm::Intrinsic::x86_sse2_pmadd_wd;
  if (isa == Isa::kAvx2) id = llvm::Intrinsic::x86_avx2_pmadd_wd;
  if (isa == Isa::kAvx512) id = llvm::Intrinsic::x86_avx512_pmaddw_d_512;
  return call_intrinsic(id, {a, b}) + c;
}

Val add_dot(Val a, Val b, Val c) {
  llvm::Intrinsic::ID id = llvm::Intrinsic::x86_avx512_vpdpbusd_512;
  if (a.emitter->target().base == Isa::kAvx2) id = llvm::Intrinsic::x86_avx512_vpdpbusd_256;
  if (is_float(c.dtype)) id = llvm::Intrinsic::x86_avx512bf16_dpbf16ps_512;
  return call_intrinsic(id, {c, a, b});
}

}  // namespace

std::array<Val, 2> widen_step(Val words, Side side) {
  if (is_float(words.dtype)) {
    const Val bits = bitcast(words, kI32);
    return {bitcast(bits << 16, kF32), bitcast(bits & -0x10000, kF32)};
  }
  const Val halves = bitcast(words, side == Side::kLeft ? kU16 : kI16);
  return {bitcast((halves << 8) >> 8, kI32), bitcast(halves >> 8, kI32)};
}

Val add_step(Val left, Val right, Val sums, bool narrow) {
  const Target& target = sums.emitter->target();
  if (narrow && target.has_dot_for(sums.dtype)) return by_register(left, right, sums, add_dot);
  if (narrow) {
    const std::array<Val, 2> a = widen_step(left, Side::kLeft);
    const std::array<Val, 2> b = widen_step(right, Side::kRight);
    return add_step(a[1], b[1], add_step(a[0], b[0], sums, false), false);
  }
  if (is_float(sums.dtype)) return fma(left, right, sums);
  if (target.isa != Isa::kNeon) return by_register(left, right, sums, add_pairs);
  return ((left << 16) >> 16) * ((right << 16) >> 16) + (left >> 16) * (right >> 16) + sums;
}

}  // namespace fusee::codegen
