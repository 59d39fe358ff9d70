#include "python/overlap.h"

#include <algorithm>
#include <cstdint>

namespace fusee::python {

std::vector<bool> find_unaliased(std::span<const std::span<const std::byte>> ranges) {
  const auto begin = [&](size_t i) { return reinterpret_cast<uintptr_t>(ranges[i].data()); };
  std::vector<size_t> order;
  for (size_t i = 0; i < ranges.size(); ++i) {
    if (!ranges[i].empty()) order.push_back(i);
  }
  std::ranges::sort(order, {}, begin);
  std::vector<bool> is_unaliased(ranges.size());
  uintptr_t furthest_end = 0;
  for (size_t place = 0; place < order.size(); ++place) {
    const size_t i = order[place];
    const uintptr_t end = begin(i) + ranges[i].size();
    is_unaliased[i] = furthest_end <= begin(i) && (place + 1 == order.size() || end <= begin(order[place + 1]));
    furthest_end = std::max(furthest_end, end);
  }
  return is_unaliased;
}

}  // namespace fusee::python
