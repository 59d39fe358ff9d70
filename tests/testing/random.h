#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <random>
#include <vector>

namespace fusee::test {

/// Seeded choices that are the same with every standard library, as its distributions are not.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  uint64_t bits() { return engine_(); }
  /// Both ends are included.
  int64_t between(int64_t least, int64_t most) { return least + static_cast<int64_t>(bits() % (most - least + 1)); }
  int below(int64_t count) { return static_cast<int>(between(0, count - 1)); }
  /// In [least, most).
  double real(double least, double most) {
    return least + (most - least) * static_cast<double>(bits() >> 11) * 0x1p-53;
  }
  bool chance(double probability) { return real(0, 1) < probability; }

  template <class Range>
  auto pick(const Range& choices) {
    return *std::next(std::begin(choices), below(std::ssize(choices)));
  }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return pick<std::initializer_list<T>>(choices);
  }

  /// The numbers below `count`, in any order.
  std::vector<int> permutation(int count);

 private:
  std::mt19937_64 engine_;
};

/// The first `count` seeds, unless FUSEE_TEST_SEEDS names others: one ("17") or a range ("1000-1999").
std::vector<uint64_t> seeds(int count);

}  // namespace fusee::test
