#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/executor.h"

namespace fusee {

/// Hashes of some tensors' memory, by which a write can be noticed without reading all of it.
///
/// The tensors are taken as one sequence of 64-byte lines, and every period-th line belongs to one *comb*, which has
/// one hash. A check reads a few *landmarks*, fixed lines of each tensor, and then some combs, going on from where the
/// last check stopped. So a write to a whole tensor is seen at once, and so is one to kLongestPeriod lines in a row.
/// Any other is seen within that many checks.
class Fingerprint {
 public:
  using Bytes = std::span<const std::byte>;

  static constexpr int64_t kLineBytes = 64;
  /// It is prime, so that the lines of a comb fall on every column of a matrix in turn.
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
    int64_t end_line;  ///< In the sequence.
  };

  /// Calls `visit(line, number)` for every `step`-th line of the sequence from `first`, below `end`.
  template <class Visit>
  void for_lines(int64_t first, int64_t end, int64_t step, Visit visit) const;
  /// The same for one of `parts` parts of the landmarks and of the next `combs` combs.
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
