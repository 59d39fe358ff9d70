#include "cpu/tile/encodings.h"

#include <algorithm>

namespace fusee::cpu {
namespace {

using codegen::Val;
using enum DType;

Val multiply_floats(Val left, Val right, Val sums) { return fma(left, right, sums); }

Val multiply_pairs(Val left, Val right, Val sums) {
  return ((left << 16) >> 16) * ((right << 16) >> 16) + (left >> 16) * (right >> 16) + sums;
}

std::array<Val, 2> widen_bf16(Val words, Side /*side*/) {
  const Val bits = bitcast(words, kI32);
  return {bitcast(bits << 16, kF32), bitcast(bits & -0x10000, kF32)};
}

/// The even bytes as a pair of i16, and the odd ones.
std::array<Val, 2> widen_bytes(Val words, Side side) {
  const Val halves = bitcast(words, side == Side::kLeft ? kU16 : kI16);
  return {bitcast((halves << 8) >> 8, kI32), bitcast(halves >> 8, kI32)};
}

/// Where there is no dot instruction, a step is multiplied directly, or else widened first.
struct EncodingRow {
  std::string_view name;
  std::optional<DType> left;  ///< The dtype of a matmul's left operand that selects this row, if any.
  int step_elements;
  Val (*multiply)(Val left, Val right, Val sums) = nullptr;
  std::array<Val, 2> (*widen)(Val words, Side side) = nullptr;
  Encoding widened = Encoding::kFloats;
};

/// In the order of the enum.
constexpr auto kEncodings = std::to_array<EncodingRow>({
    {"floats", std::nullopt, 1, multiply_floats},
    {"pairs", kI32, 1, multiply_pairs},
    {"bf16", kBF16, 2, nullptr, widen_bf16, Encoding::kFloats},
    {"bytes", kU8, 4, nullptr, widen_bytes, Encoding::kPairs},
    {"signed bytes", std::nullopt, 4},
    {"byte matrices", std::nullopt, 4},
    {"nibbles", std::nullopt, 4},
});

/// An instruction that takes one register of each side. With `takes_sums`, it also takes the sums first, and adds to
/// them.
struct DotInstruction {
  Encoding encoding;
  Isa base;
  bool Target::* feature;  ///< Null if every CPU with that base has it.
  std::string_view intrinsic;
  bool takes_sums;
};

constexpr auto kDotInstructions = std::to_array<DotInstruction>({
    {Encoding::kPairs, Isa::kBaseline, nullptr, "llvm.x86.sse2.pmadd.wd", false},
    {Encoding::kPairs, Isa::kAvx2, nullptr, "llvm.x86.avx2.pmadd.wd", false},
    {Encoding::kPairs, Isa::kAvx512, nullptr, "llvm.x86.avx512.pmaddw.d.512", false},
    {Encoding::kBytes, Isa::kAvx2, &Target::has_byte_dot, "llvm.x86.avx512.vpdpbusd.256", true},
    {Encoding::kBytes, Isa::kAvx512, &Target::has_byte_dot, "llvm.x86.avx512.vpdpbusd.512", true},
    {Encoding::kBytes, Isa::kNeon, &Target::has_byte_dot, "llvm.aarch64.neon.usdot", true},
    {Encoding::kSignedBytes, Isa::kNeon, &Target::has_signed_byte_dot, "llvm.aarch64.neon.sdot", true},
    {Encoding::kByteMatrices, Isa::kNeon, &Target::has_byte_dot, "llvm.aarch64.neon.usmmla", true},
    {Encoding::kNibbles, Isa::kBaseline, nullptr, "llvm.x86.ssse3.pmadd.ub.sw.128", false},
    {Encoding::kNibbles, Isa::kAvx2, nullptr, "llvm.x86.avx2.pmadd.ub.sw", false},
    {Encoding::kNibbles, Isa::kAvx512, nullptr, "llvm.x86.avx512.pmaddubs.w.512", false},
    {Encoding::kBf16, Isa::kAvx512, &Target::has_bf16_dot, "llvm.x86.avx512bf16.dpbf16ps.512", true},
    {Encoding::kBf16, Isa::kNeon, &Target::has_bf16_dot, "llvm.aarch64.neon.bfdot", true},
});

const EncodingRow& row_of(Encoding encoding) { return kEncodings[static_cast<size_t>(encoding)]; }

const DotInstruction* find_dot(Encoding encoding, const Target& target) {
  const auto* found = std::ranges::find_if(kDotInstructions, [&](const DotInstruction& dot) {
    return dot.encoding == encoding && dot.base == target.base && (!dot.feature || target.*dot.feature);
  });
  return found == kDotInstructions.end() ? nullptr : found;
}

/// Applies the instruction to each register of the vectors in turn.
Val add_dot(const DotInstruction& dot, Val left, Val right, Val sums) {
  if (left.lanes * size_of(left.dtype) <= Target::of(dot.base).vector_bytes) {
    if (!dot.takes_sums) return codegen::call_intrinsic(dot.intrinsic, {left, right}) + sums;
    if (dot.base != Isa::kNeon) return codegen::call_intrinsic(dot.intrinsic, {sums, left, right});
    const DType element = dot.encoding == Encoding::kBf16 ? kBF16 : kI8;
    return codegen::call_intrinsic(dot.intrinsic, {sums, bitcast(left, element), bitcast(right, element)});
  }
  const auto half = [&](int first) {
    const auto of = [&](Val x) { return lane_range(x, first, left.lanes / 2); };
    return add_dot(dot, of(left), of(right), of(sums));
  };
  const Val low = half(0);
  return join(low, half(left.lanes / 2));
}

}  // namespace

std::string_view to_string(Encoding encoding) { return row_of(encoding).name; }

Encoding encoding_of(DType left) {
  const auto* found = std::ranges::find(kEncodings, std::optional(left), &EncodingRow::left);
  return found == kEncodings.end() ? Encoding::kFloats : static_cast<Encoding>(found - kEncodings.begin());
}

int step_elements(Encoding encoding) { return row_of(encoding).step_elements; }

bool has_dot_instruction(Encoding encoding, const Target& target) {
  return find_dot(encoding, target) || (encoding == Encoding::kBytes && find_dot(Encoding::kSignedBytes, target));
}

std::array<Val, 2> widen_step(Val words, Encoding encoding, Side side) { return row_of(encoding).widen(words, side); }

Encoding widened(Encoding encoding) { return row_of(encoding).widened; }

Val add_step(Val left, Val right, Val sums, Encoding encoding) {
  if (const DotInstruction* dot = find_dot(encoding, sums.emitter->target())) return add_dot(*dot, left, right, sums);
  if (encoding == Encoding::kBytes && has_dot_instruction(encoding, sums.emitter->target())) {
    // An unsigned byte with its top bit flipped is a signed one that is 128 less. The rows of a tile share the
    // correction.
    const Val top_bits = sums.emitter->constant(kI32, int64_t{-0x7f7f7f80}, sums.lanes);
    const Val excess =
        add_step(top_bits, right, sums.emitter->constant(kI32, int64_t{0}, sums.lanes), Encoding::kSignedBytes);
    return add_step(left ^ top_bits, right, sums - excess, Encoding::kSignedBytes);
  }
  const EncodingRow& row = row_of(encoding);
  if (row.multiply) return row.multiply(left, right, sums);
  const std::array<Val, 2> a = row.widen(left, Side::kLeft);
  const std::array<Val, 2> b = row.widen(right, Side::kRight);
  return add_step(a[1], b[1], add_step(a[0], b[0], sums, row.widened), row.widened);
}

}  // namespace fusee::cpu
