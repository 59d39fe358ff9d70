#include "api/compiler/originals.h"

#include <algorithm>
#include <map>

#include "plan/inputs_read.h"
#include "support/trace.h"

namespace fusee::api {

Originals::Originals(const Program& program, std::span<const Feed> feeds, const Bytes& file)
    : file_(file), read_by_run_(inputs_read_by(program.run)) {
  for (const Feed& feed : feeds) weights_.push_back(feed.weight);
}

SegmentHook Originals::release_while_packing(Release how) {
  constexpr size_t kLeastBatchBytes = size_t{32} << 20;
  constexpr size_t kMostBatches = 32;
  size_t total = 0;
  for (size_t i = 0; i < weights_.size(); ++i) total += read_by_run_[i] ? 0 : weights_[i].view.size();
  if (total < 2 * kLeastBatchBytes) return {};
  const size_t batch = std::max(kLeastBatchBytes, total / kMostBatches);
  return
      [this, how, batch, kept = std::vector(weights_.size(), true), spent = size_t{0}](const Segment& segment) mutable {
        for (const int input : segment.spent_inputs) {
          kept[input] = read_by_run_[input];
          if (!kept[input]) spent += weights_[input].view.size();
        }
        if (spent < batch) return;
        spent = 0;
        keep_only(kept, how);
      };
}

void Originals::keep_only(const std::vector<bool>& kept, Release how) const {
  const trace::Span span(how == Release::kDiscard ? "free the original weights" : "move the original weights to disk");
  std::map<PrivatePages*, std::vector<std::string_view>> parts{{PrivatePages::holding(file_), {}}};
  for (size_t i = 0; i < weights_.size(); ++i)
    parts[PrivatePages::holding(weights_[i])].push_back(kept[i] ? weights_[i].view : std::string_view());
  parts.erase(nullptr);
  for (auto& [pages, views] : parts) pages->keep_only(std::move(views), how);
}

}  // namespace fusee::api
