#include "runtime/prepared.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <string_view>

namespace fusee {
namespace {

constexpr int64_t kBytes = 65536;

/// A buffer full of each letter.
std::shared_ptr<const Prepared> filled(std::string_view letters) {
  auto prepared = std::make_shared<const Prepared>(std::vector<Port>(letters.size(), {"w", {DType::kU8, {kBytes}}}));
  for (size_t i = 0; i < letters.size(); ++i)
    std::fill_n(static_cast<char*>(prepared->buffers()[i]), kBytes, letters[i]);
  return prepared;
}

TEST(Prepared, EqualBuffersAreKeptOnceAndOutliveTheirFirstOwner) {
  std::array others{filled("abc")};
  const auto shared = Prepared::sharing(filled("cxa"), others);
  EXPECT_EQ(shared->buffers()[0], others[0]->buffers()[2]);
  EXPECT_EQ(shared->buffers()[2], others[0]->buffers()[0]);
  EXPECT_EQ(shared->pages().size(), kBytes);
  others[0].reset();
  for (size_t i = 0; i < 3; ++i)
    EXPECT_EQ(std::count(static_cast<char*>(shared->buffers()[i]), static_cast<char*>(shared->buffers()[i]) + kBytes,
                         "cxa"[i]),
              kBytes);
}

TEST(Prepared, ALittleInCommonOrALateDifferenceSharesNothing) {
  const auto fresh = filled("abx");
  static_cast<char*>(fresh->buffers()[1])[kBytes - 1] = 'z';
  EXPECT_EQ(Prepared::sharing(fresh, std::array{filled("abc")}), fresh);
}

}  // namespace
}  // namespace fusee
