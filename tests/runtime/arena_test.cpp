#include "runtime/arena.h"

#include <gtest/gtest.h>

#include <utility>

namespace fusee::test {
namespace {

constexpr size_t kSmall = 4096;
constexpr size_t kLarge = 4 * ArenaPool::kSmallBytes;

/// Returns whether the call got memory that an earlier one had written.
bool call(ArenaPool& pool, size_t bytes) {
  const ArenaPool::Lease lease(pool, bytes);
  return std::exchange(lease.data()[bytes - 1], std::byte{1}) == std::byte{1};
}

void small_calls(ArenaPool& pool, int64_t count) {
  for (int64_t i = 0; i < count; ++i) call(pool, kSmall);
}

TEST(Arena, IsReusedButNeverSharedByCallsInFlight) {
  ArenaPool pool;
  const std::byte* first = ArenaPool::Lease(pool, 5000).data();
  const ArenaPool::Lease again(pool, 100);
  EXPECT_EQ(again.data(), first);
  EXPECT_NE(ArenaPool::Lease(pool, 100).data(), first);
}

TEST(Arena, OfOneLargeCallGoesAfterARunOfSmallOnes) {
  ArenaPool pool;
  call(pool, kLarge);
  small_calls(pool, ArenaPool::kFirstPatience);
  EXPECT_EQ(pool.idle_bytes(), kLarge);
  small_calls(pool, 1);
  EXPECT_LE(pool.idle_bytes(), ArenaPool::kSmallBytes);
}

TEST(Arena, StaysForLargeAndSmallCallsInTurns) {
  for (const int64_t gap : {0, 1, 50, 1000}) {
    ArenaPool pool;
    for (int round = 0; round < 6; ++round) {
      EXPECT_EQ(call(pool, kLarge), round >= (gap > ArenaPool::kFirstPatience ? 2 : 1)) << gap << " " << round;
      small_calls(pool, gap);
    }
  }
}

TEST(Arena, OfAHugeCallStaysOnlyOnceThereHasBeenAnother) {
  ArenaPool pool;
  call(pool, 2 * ArenaPool::kHugeBytes);
  EXPECT_EQ(pool.idle_bytes(), 0);
  call(pool, 2 * ArenaPool::kHugeBytes);
  EXPECT_TRUE(call(pool, 2 * ArenaPool::kHugeBytes));
}

TEST(Arena, OnlyOneStaysAfterABurstOfCallsAtOnce) {
  ArenaPool pool;
  {
    const ArenaPool::Lease a(pool, kLarge), b(pool, kLarge), c(pool, kLarge);
  }
  for (int i = 0; i <= ArenaPool::kFirstPatience; ++i) call(pool, kLarge);
  EXPECT_EQ(pool.idle_bytes(), kLarge);
}

TEST(Arena, GoesWithTheUserThatNeededIt) {
  ArenaPool pool;
  call(pool, kLarge);
  pool.retire(kSmall);
  EXPECT_EQ(pool.idle_bytes(), kLarge);
  pool.retire(kLarge);
  EXPECT_EQ(pool.idle_bytes(), 0);
}

}  // namespace
}  // namespace fusee::test
