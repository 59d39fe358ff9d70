// Releases a model's original weights once they are packed, so that the weights are not in memory twice.
#pragma once

#include <span>

#include "plan/artefact.h"
#include "runtime/segments.h"
#include "support/private_pages.h"

namespace fusee::api {

/// A program's weights as the model's file stored them. Once a weight is packed, only another compile needs its
/// original. Weights that are mapped from their file are left alone.
class Originals {
 public:
  /// `feeds` has one entry for each of the program's inputs. All other bytes in the memory of `file` or of a weight are
  /// released too.
  Originals(const Program& program, std::span<const Feed> feeds, const Bytes& file = {});

  /// A hook for Executable::prepare that releases originals in batches, so that a large model is never held twice. The
  /// hook is empty for a small model.
  SegmentHook release_while_packing(Release how);
  /// Call after Executable::prepare. Keeps in memory only the weights that the run plan reads.
  void release(Release how) const { keep_only(read_by_run_, how); }

 private:
  void keep_only(const std::vector<bool>& kept, Release how) const;

  std::vector<Bytes> weights_;
  Bytes file_;
  std::vector<bool> read_by_run_;
};

}  // namespace fusee::api
