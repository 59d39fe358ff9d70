// Detects writes to frozen weights by hashing a sample of their memory on each call.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/executor.h"

namespace fusee {

/// Hashes of some tensors' memory, by which a write can be noticed without reading all of it.
///
/// The tensors are treated as one sequence of 64-byte lines. A *comb* is the set of lines whose numbers are equal
/// modulo the period, and has one hash. *Landmarks* are a few fixed lines of each tensor. A check reads all landmarks
/// and then some combs, continuing from where the last check stopped. So a write to a whole tensor, or to
/// kLongestPeriod consecutive lines, is seen at once. Any other write is seen within kLongestPeriod checks.
class Fingerprint {
 public:
  using Bytes = std::span<const std::byte>;

  static constexpr int64_t kLineBytes = 64;
  /// The period is prime, so that the lines of a comb fall on every column of a matrix in turn.
  static constexpr int64_t kLongestPeriod = 8191;

  Fingerprint() = default;
  /// Reads all of the memory, which must outlive the checks.
  Fingerprint(std::span<const Bytes> tensors, Threads threads);

  /// Whether the landmarks and the next combs are as they were. It reads about `lines` lines of combs, and at least one
  /// comb. One thread at a time may call it.
  bool matches(int64_t lines, Threads threads = {});

 private:
  struct Tensor {
    Bytes bytes;
    int64_t end_line;  ///< One past this tensor's last line in the sequence.
  };

  /// Calls `visit(line, number)` for every `step`-th line of the sequence from `first`, below `end`.
  template <class Visit>
  void for_lines(int64_t first, int64_t end, int64_t step, Visit visit) const;
  /// Calls `visit` for share number `part`, out of `parts`, of the landmarks and of the next `combs` combs.
  template <class Visit>
  void for_samples(int64_t combs, int part, int parts, Visit visit) const;

  std::vector<uint64_t> hash_combs(Threads threads) const;
  uint64_t hash_samples(int64_t combs, int part, int parts) const;
  int64_t comb_after(int64_t comb) const;

  std::vector<Tensor> tensors_;
  std::vector<Bytes> landmarks_;
  int64_t lines_ = 0;
  uint64_t landmark_hash_ = 0;
  std::vector<uint64_t> comb_hashes_;
  int64_t comb_step_ = 1;
  int64_t next_comb_ = 0;
};

}  // namespace fusee
