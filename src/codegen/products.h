#pragma once

#include <array>

#include "codegen/emitter.h"

// One step of a contraction's depth. A lane of 32 bits is a word, which has the dtype of the sums whatever it holds.
namespace fusee::codegen {

enum class Side : uint8_t { kLeft, kRight };

/// Words of narrow elements as two steps of wide ones. Two bf16 give an f32 each. Four bytes, unsigned on the left and
/// signed on the right, give the even ones as a pair of i16, and the odd ones.
std::array<Val, 2> widen_step(Val words, Side side);

/// `sums` plus the products in each lane, for vectors. Unless they are `narrow`, an i32 holds a pair of i16.
Val add_step(Val left, Val right, Val sums, bool narrow);

}  // namespace fusee::codegen
