#pragma once

#include <span>

#include "plan/artefact.h"
#include "runtime/segments.h"
#include "support/private_pages.h"

namespace fusee::api {

/// A program's weights as the model's file had them. Once one is packed, only another compile has a use for it.
/// Weights that are mapped from their file are left alone.
class Originals {
 public:
  /// There is a feed for each of the program's inputs. What else lies in `file`, or beside a weight, is released too.
  Originals(const Program& program, std::span<const Feed> feeds, const Bytes& file = {});

  /// For Executable::prepare, so that a large model is never held twice, even for a moment. It is empty for a small
  /// one.
  SegmentHook release_while_packing(Release how);
  /// After Executable::prepare. Only what the run plan reads stays in memory.
  void release(Release how) const { keep_only(read_by_run_, how); }

 private:
  void keep_only(const std::vector<bool>& kept, Release how) const;

  std::vector<Bytes> weights_;
  Bytes file_;
  std::vector<bool> read_by_run_;
};

/// For each of the plan's inputs, whether a step reads it.
std::vector<bool> inputs_read_by(const Plan& plan);

}  // namespace fusee::api
