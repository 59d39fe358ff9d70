// Emits the exact sums of products of quantised codes with signed bytes, by the best instructions that a target has.
#pragma once

#include <functional>

#include "cpu/tile/encodings.h"

namespace fusee::cpu {

/// A vector holds one word of four bytes for each of a panel's columns. The bytes are unsigned codes of `bits` bits.
class CodeProducts {
 public:
  /// The most steps that one call of add() may take.
  static constexpr int kMostSteps = 8;

  CodeProducts(const Target& target, int bits);

  /// The products are those of the codes minus this number.
  int code_offset() const { return offset_; }

  /// Adds `steps` steps to the i32 `sums` of a tile, which lie by rows. `bytes` gives one word, for all the columns.
  codegen::Vals add(codegen::Vals sums, int panels, int steps,
                    const std::function<codegen::Val(int panel, int step)>& codes,
                    const std::function<codegen::Val(int row, int step)>& bytes) const;

 private:
  Encoding encoding_ = Encoding::kBytes;
  int offset_ = 0;
};

}  // namespace fusee::cpu
