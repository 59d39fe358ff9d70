#include "runtime/fingerprint.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "testing/random.h"

namespace fusee::test {
namespace {

constexpr int64_t kPeriodBytes = Fingerprint::kLongestPeriod * Fingerprint::kLineBytes;

class Fingerprints : public testing::Test {
 protected:
  Fingerprints() {
    for (const size_t size : {size_t{1}, size_t{0}, size_t{100}, size_t{17 * kPeriodBytes + 7}, size_t{64}})
      tensors_.emplace_back(size);
    const std::vector<Fingerprint::Bytes> spans(tensors_.begin(), tensors_.end());
    fingerprint_ = Fingerprint(spans, {.count = 3});
  }

  /// Whether one of so many checks sees a change to these bytes. Afterwards they are as before.
  bool sees(std::span<std::byte> bytes, int64_t checks, int64_t lines) {
    std::ranges::fill(bytes, std::byte{1});
    bool seen = false;
    for (int64_t check = 0; check < checks && !seen; ++check) seen = !fingerprint_.matches(lines, {.count = 2});
    std::ranges::fill(bytes, std::byte{0});
    return seen;
  }

  std::span<std::byte> anywhere_in_the_largest(size_t size) {
    return std::span(tensors_[3]).subspan(random_.bits() % (tensors_[3].size() - size), size);
  }

  std::vector<std::vector<std::byte>> tensors_;
  Fingerprint fingerprint_;
  Random random_{0};
};

TEST_F(Fingerprints, MatchWhileNothingChanges) {
  for (const int64_t lines : {int64_t{0}, int64_t{500}, INT64_MAX}) EXPECT_TRUE(fingerprint_.matches(lines));
  EXPECT_FALSE(sees({}, Fingerprint::kLongestPeriod, 0));
  EXPECT_TRUE(Fingerprint().matches(1));
}

TEST_F(Fingerprints, SeeEitherEndOfAnyTensorAtOnce) {
  for (std::vector<std::byte>& tensor : tensors_) {
    if (tensor.empty()) continue;
    EXPECT_TRUE(sees(std::span(tensor).first(1), 1, 0));
    EXPECT_TRUE(sees(std::span(tensor).last(1), 1, 0));
  }
}

TEST_F(Fingerprints, SeeAPeriodOfLinesAtOnceAndLessWithMoreToRead) {
  for (int trial = 0; trial < 50; ++trial) {
    EXPECT_TRUE(sees(anywhere_in_the_largest(kPeriodBytes), 1, 0));
    EXPECT_TRUE(sees(anywhere_in_the_largest(kPeriodBytes / 10), 1, int64_t{17} * 30));
  }
}

TEST_F(Fingerprints, SeeAnyByteWithinAPeriodOfChecks) {
  for (int trial = 0; trial < 10; ++trial)
    EXPECT_TRUE(sees(anywhere_in_the_largest(1), Fingerprint::kLongestPeriod, 0));
}

}  // namespace
}  // namespace fusee::test
