// The fusions that scheduling has considered, and the policy by which measurements overrule the cost model on them.
#pragma once

#include <map>
#include <string_view>
#include <utility>

#include "graph/graph.h"

namespace fusee {

/// Two nodes that scheduling considered for one kernel.
struct FusionCandidate {
  enum class Kind : uint8_t {
    kInline,     ///< The producer is computed where the consumer reads it, once for each element.
    kEpilogue,   ///< The consumer runs on the sums of a matmul or convolution.
    kRecompute,  ///< As kInline, but some elements are computed more than once.
    kRows,       ///< The consumer follows the producer row by row, and one of them is a reduction or a depthwise
                 ///< convolution.
    kSibling,    ///< Neither needs the other, but they read the same input, row by row.
  };
  // Obstacles that apply to several kinds of candidate.
  static constexpr std::string_view kOutsideLoop = "the consumer is in a loop or a branch, and the producer is not";
  static constexpr std::string_view kMayRaiseUnread =
      "the producer can raise, and the consumer may read only a part of it";
  /// Names the decision, among all those of one graph.
  using Site = std::pair<Kind, NodeId>;

  Kind kind = Kind::kInline;
  NodeId producer = 0;
  NodeId consumer = 0;
  /// What forbids the fusion. Empty for a legal candidate.
  std::string_view obstacle;
  /// Whether fusing changes how the elements are addressed or fill a vector. The cost model is least reliable for these
  /// candidates.
  bool irregular = false;
  bool fused = false;

  bool legal() const { return obstacle.empty(); }
  Site site() const { return {kind, kind == Kind::kRows || kind == Kind::kSibling ? consumer : producer}; }
};

struct FusionPolicy {
  /// Off, every node that does any work gets a kernel of its own.
  bool fuse = true;
  /// Measured decisions on whether to fuse, which overrule the cost model for legal candidates.
  std::map<FusionCandidate::Site, bool> verdicts;

  /// `candidate` with its decision, given what the cost model expects to be faster.
  FusionCandidate decide(FusionCandidate candidate, bool expected) const {
    const auto verdict = verdicts.find(candidate.site());
    candidate.fused = fuse && candidate.legal() && (verdict == verdicts.end() ? expected : verdict->second);
    return candidate;
  }
};

}  // namespace fusee
