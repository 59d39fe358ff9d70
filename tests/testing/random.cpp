#include "testing/random.h"

#include <cstdlib>
#include <numeric>
#include <sstream>

#include "support/error.h"

namespace fusee::test {

std::vector<int> Random::permutation(int count) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (int i = 1; i < count; ++i) std::swap(order[i], order[below(i + 1)]);
  return order;
}

std::vector<uint64_t> seeds(int count) {
  uint64_t first = 0;
  uint64_t last = count - 1;
  if (const char* range = std::getenv("FUSEE_TEST_SEEDS")) {  // NOLINT(concurrency-mt-unsafe)
    std::istringstream stream(range);
    char dash = '-';
    stream >> first;
    last = first;
    if (!stream.eof()) stream >> dash >> last;
    require(stream && stream.eof() && dash == '-' && first <= last,
            "FUSEE_TEST_SEEDS must be N or FIRST-LAST, not '{}'", range);
  }
  std::vector<uint64_t> result(last - first + 1);
  std::iota(result.begin(), result.end(), first);
  return result;
}

}  // namespace fusee::test
