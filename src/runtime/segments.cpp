#include "runtime/segments.h"

#include <algorithm>

namespace fusee {
namespace {

/// A new segment starts once the outputs exceed this size. Smaller segments would not pay for waking the threads again.
constexpr int64_t kLeastSegmentBytes = int64_t{4} << 20;

bool continues_a_loop(const SizedPlan& sized, size_t launch) {
  return std::ranges::any_of(sized.loops, [&](const auto& loop) { return loop.begin < launch && launch < loop.end; });
}

}  // namespace

std::vector<Segment> segments_of(const Plan& plan, const SizedPlan& sized) {
  std::vector<Segment> segments(1);
  std::vector<size_t> spent_at(plan.inputs.size());
  std::vector<bool> written(plan.outputs.size());
  int64_t bytes = 0;
  for (size_t i = 0; i < sized.launches.size(); ++i) {
    const std::vector<Location>& buffers = sized.launches[i].step->buffers;
    std::vector<int> fresh;
    int64_t fresh_bytes = 0;
    for (const Location& location : buffers) {
      if (location.space != Location::Space::kOutput || written[location.index]) continue;
      written[location.index] = true;
      fresh.push_back(location.index);
      fresh_bytes += plan.outputs[location.index].type.bytes().evaluate(sized.sizes);
    }
    if (fresh_bytes > 0 && bytes + fresh_bytes > kLeastSegmentBytes && i > 0 && !continues_a_loop(sized, i)) {
      segments.back().end = i;
      segments.push_back({.begin = i});
      bytes = 0;
    }
    bytes += fresh_bytes;
    segments.back().new_outputs.insert(segments.back().new_outputs.end(), fresh.begin(), fresh.end());
    for (const Location& location : buffers) {
      if (location.space == Location::Space::kInput) spent_at[location.index] = segments.size();
    }
  }
  segments.back().end = sized.launches.size();
  for (int output = 0; output < std::ssize(written); ++output) {
    if (!written[output]) segments.back().new_outputs.push_back(output);
  }
  for (int input = 0; input < std::ssize(spent_at); ++input) {
    if (spent_at[input] < segments.size()) segments[spent_at[input]].spent_inputs.push_back(input);
  }
  return segments;
}

}  // namespace fusee
