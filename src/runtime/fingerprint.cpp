#include "runtime/fingerprint.h"

#include <algorithm>
#include <atomic>
#include <numbers>
#include <numeric>

#include "shape/integer.h"
#include "support/hash.h"

namespace fusee {
namespace {

using Bytes = Fingerprint::Bytes;

/// The least work that is worth waking the threads for, in consecutive lines and in scattered lines.
constexpr int64_t kLeastLinesForThreads = 32'768;
constexpr int64_t kLeastSamplesForThreads = 256;

int64_t count_lines(Bytes tensor) { return ceil_quotient(std::ssize(tensor), Fingerprint::kLineBytes); }

/// A tensor's landmarks are its first and last lines, and its middle line if it is larger than a page. Small tensors
/// get fewer because a CNN has hundreds of them.
int64_t count_landmarks(int64_t lines) {
  constexpr int64_t kPageLines = 64;
  return lines > kPageLines ? 3 : std::min<int64_t>(lines, 2);
}

/// The last line ends with the tensor, so it may overlap the one before.
Bytes line_of(Bytes tensor, int64_t line) {
  const int64_t size = std::min(std::ssize(tensor), Fingerprint::kLineBytes);
  return tensor.subspan(std::min(line * Fingerprint::kLineBytes, std::ssize(tensor) - size), size);
}

/// The hash of a set of lines is the sum of their hashes, so the lines can be read in any order.
uint64_t hash_line(Bytes line, int64_t number) {
  return hash_text({reinterpret_cast<const char*>(line.data()), line.size()}) * (2 * static_cast<uint64_t>(number) + 1);
}

/// A step, coprime to the period, that visits every comb. The golden ratio spreads consecutive steps about evenly over
/// the period.
int64_t even_step(int64_t period) {
  auto step = static_cast<int64_t>(static_cast<double>(period) / std::numbers::phi);
  while (std::gcd(step, period) != 1) ++step;
  return step;
}

}  // namespace

template <class Visit>
void Fingerprint::for_lines(int64_t first, int64_t end, int64_t step, Visit visit) const {
  auto tensor = tensors_.begin();
  for (int64_t line = first; line < end; line += step) {
    while (line >= tensor->end_line) ++tensor;
    const int64_t start = tensor == tensors_.begin() ? 0 : tensor[-1].end_line;
    visit(line_of(tensor->bytes, line - start), line);
  }
}

template <class Visit>
void Fingerprint::for_samples(int64_t combs, int part, int parts, Visit visit) const {
  const int64_t landmarks_end = std::ssize(landmarks_) * (part + 1) / parts;
  for (int64_t i = std::ssize(landmarks_) * part / parts; i < landmarks_end; ++i) visit(landmarks_[i], i);
  const int64_t period = std::ssize(comb_hashes_);
  const int64_t periods = ceil_quotient(lines_, period);
  const int64_t begin = periods * part / parts * period;
  const int64_t end = std::min(periods * (part + 1) / parts * period, lines_);
  for (int64_t i = 0, comb = next_comb_; i < combs; ++i, comb = comb_after(comb))
    for_lines(begin + comb, end, period, visit);
}

Fingerprint::Fingerprint(std::span<const Bytes> tensors, Threads threads) {
  for (const Bytes bytes : tensors) {
    const int64_t lines = count_lines(bytes);
    const int64_t landmarks = count_landmarks(lines);
    for (int64_t i = 0; i < landmarks; ++i) {
      landmarks_.push_back(line_of(bytes, (lines - 1) * i / std::max<int64_t>(landmarks - 1, 1)));
      landmark_hash_ += hash_line(landmarks_.back(), std::ssize(landmarks_) - 1);
    }
    lines_ += lines;
    tensors_.push_back({bytes, lines_});
  }
  if (lines_ == 0) return;
  comb_hashes_ = hash_combs(threads);
  comb_step_ = even_step(std::ssize(comb_hashes_));
}

std::vector<uint64_t> Fingerprint::hash_combs(Threads threads) const {
  const int64_t period = std::min(lines_, kLongestPeriod);
  const int wanted = lines_ < kLeastLinesForThreads ? 1 : threads.count;
  std::vector<std::vector<uint64_t>> parts(wanted, std::vector<uint64_t>(period));
  threads.executor->parallel(wanted, [&](int thread, int granted) {
    const int64_t first = lines_ * thread / granted;
    int64_t comb = first % period;
    for_lines(first, lines_ * (thread + 1) / granted, 1, [&](Bytes line, int64_t number) {
      parts[thread][comb] += hash_line(line, number);
      if (++comb == period) comb = 0;
    });
  });
  for (int thread = 1; thread < wanted; ++thread)
    std::ranges::transform(parts[0], parts[thread], parts[0].begin(), std::plus());
  return std::move(parts[0]);
}

int64_t Fingerprint::comb_after(int64_t comb) const {
  const int64_t next = comb + comb_step_;
  return next < std::ssize(comb_hashes_) ? next : next - std::ssize(comb_hashes_);
}

uint64_t Fingerprint::hash_samples(int64_t combs, int part, int parts) const {
  // The kernels read other memory, so each line of a large model misses the caches and the TLB. Asking for all of them
  // first lets the misses overlap.
  if (lines_ > kLongestPeriod)
    for_samples(combs, part, parts, [](Bytes line, int64_t) { __builtin_prefetch(line.data(), 0, 2); });
  uint64_t hash = 0;
  for_samples(combs, part, parts, [&](Bytes line, int64_t number) { hash += hash_line(line, number); });
  return hash;
}

bool Fingerprint::matches(int64_t lines, Threads threads) {
  if (lines_ == 0) return true;
  const int64_t period = std::ssize(comb_hashes_);
  const int64_t combs = lines >= lines_ / 2 ? period : std::max<int64_t>(lines * period / lines_, 1);
  std::atomic<uint64_t> found = 0;
  if (std::ssize(landmarks_) + combs * (lines_ / period) < kLeastSamplesForThreads) {
    found = hash_samples(combs, 0, 1);
  } else {
    threads.executor->parallel(threads.count,
                               [&](int thread, int granted) { found += hash_samples(combs, thread, granted); });
  }

  uint64_t expected = landmark_hash_;
  for (int64_t i = 0; i < combs; ++i, next_comb_ = comb_after(next_comb_)) expected += comb_hashes_[next_comb_];
  return found == expected;
}

}  // namespace fusee
