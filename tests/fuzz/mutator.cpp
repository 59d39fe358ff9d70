#include "fuzz/mutator.h"

#include <array>

int64_t fusee::test::awkward_integer(Dice& dice) {
  constexpr std::array kPowers = {0, 0, 1, 1, 2, 3, 5, 8, 16, 31, 32, 62, 63};
  const uint64_t magnitude = (uint64_t{1} << kPowers[dice() % kPowers.size()]) + dice() % 3 - 1;
  return static_cast<int64_t>(dice() % 4 == 0 ? -magnitude : magnitude);
}

// NOLINTBEGIN(readability-identifier-naming)
extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t capacity);

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t capacity, unsigned seed) {
  fusee::test::Dice dice(seed);
  if (dice() % 2 == 0) return LLVMFuzzerMutate(data, size, capacity);
  return fusee::test::mutated({data, size}, dice).copy(data, capacity);
}
// NOLINTEND(readability-identifier-naming)
