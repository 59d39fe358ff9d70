#include "cpu/tile/code_products.h"

namespace fusee::cpu {

using codegen::Val;
using codegen::Vals;

CodeProducts::CodeProducts(const Target& target, int bits) {
  if (has_dot_instruction(Encoding::kBytes, target)) return;
  if (has_dot_instruction(Encoding::kSignedBytes, target)) {
    encoding_ = Encoding::kSignedBytes;
    offset_ = bits == 8 ? 128 : 0;
  } else if (bits <= 4 && has_dot_instruction(Encoding::kNibbles, target)) {
    // kMostSteps * 2 * 15 * 128 is below 2^15, so neither the instruction nor the i16 sums can saturate.
    encoding_ = Encoding::kNibbles;
  }
}

Vals CodeProducts::add(Vals sums, int panels, int steps, const std::function<Val(int, int)>& codes,
                       const std::function<Val(int, int)>& bytes) const {
  codegen::Emitter& e = *sums[0].emitter;
  const int lanes = sums[0].lanes;
  const bool in_halves = encoding_ == Encoding::kNibbles;
  const auto as_summed = [&](Val words) { return in_halves ? bitcast(words, DType::kI16) : words; };
  Vals running = in_halves ? Vals(sums.size(), e.constant(DType::kI16, int64_t{0}, 2 * lanes)) : sums;
  for (int step = 0; step < steps; ++step) {
    Vals lines;
    for (int panel = 0; panel < panels; ++panel) {
      const Val line = codes(panel, step);
      lines.push_back(as_summed(offset_ == 0 ? line : bitcast(bitcast(line, DType::kU8) ^ offset_, DType::kI32)));
    }
    for (int row = 0; row < std::ssize(sums) / panels; ++row) {
      const Val word = as_summed(splat(bytes(row, step), lanes));
      for (int panel = 0; panel < panels; ++panel) {
        Val& sum = running[row * panels + panel];
        sum = add_step(lines[panel], word, sum, encoding_);
      }
    }
  }
  if (!in_halves) return running;
  const Val ones = e.constant(DType::kI32, int64_t{0x10001}, lanes);
  for (size_t i = 0; i < sums.size(); ++i)
    sums[i] = add_step(bitcast(running[i], DType::kI32), ones, sums[i], Encoding::kPairs);
  return sums;
}

}  // namespace fusee::cpu
