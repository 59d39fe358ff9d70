#include "compiler/compiled_function.h"

#include <utility>
#include <vector>

#include "support/call_log.h"
#include "support/fork.h"

namespace fusee {
namespace {

/// All the packed weights that are alive in the process.
class PreparedRegistry {
 public:
  std::vector<std::shared_ptr<const Prepared>> all() {
    std::vector<std::shared_ptr<const Prepared>> alive;
    const BriefLock lock(mutex_);
    std::erase_if(entries_, [](const auto& entry) { return entry.expired(); });
    for (const auto& entry : entries_) {
      if (auto prepared = entry.lock()) alive.push_back(std::move(prepared));
    }
    return alive;
  }

  void add(const std::shared_ptr<const Prepared>& prepared) {
    const BriefLock lock(mutex_);
    entries_.push_back(prepared);
  }

 private:
  std::mutex mutex_;
  std::vector<std::weak_ptr<const Prepared>> entries_;
};

std::shared_ptr<const Prepared> shared_with_others(std::shared_ptr<const Prepared> fresh) {
  static auto* const kRegistry = new PreparedRegistry;  // Never destroyed: a thread may still pack during exit().
  if (!fresh || !fresh->is_on_host()) return fresh;
  if (const auto others = kRegistry->all(); !others.empty()) fresh = Prepared::sharing(std::move(fresh), others);
  kRegistry->add(fresh);
  return fresh;
}

}  // namespace

CompiledFunction::CompiledFunction(const Module& module, CompileSettings settings)
    : compilation_(std::make_shared<Compilation>(module, std::move(settings))),
      first_(compilation_->device().load(*compilation_->program())),
      live_(compilation_->settings().tunes_live() ? std::make_unique<LiveTuning>(compilation_, first_) : nullptr),
      revision_(compilation_->revision()),
      executable_(first_) {}

std::shared_ptr<const Executable> CompiledFunction::executable_for(std::span<const int64_t> sizes) const {
  if (live_) return live_->executable_for(sizes);
  const int latest = compilation_->revision();
  {
    const BriefLock lock(mutex_);
    if (revision_ >= latest) return executable_;
  }
  auto mapped = compilation_->device().load(*compilation_->program());
  const BriefLock lock(mutex_);
  if (revision_ < latest) {
    revision_ = latest;
    executable_.swap(mapped);  // The old one is unmapped after the lock.
  }
  return executable_;
}

void CompiledFunction::reserve() {
  std::shared_ptr<const Prepared> memory = first_->reserve();
  const BriefLock lock(mutex_);
  reserved_.swap(memory);
}

std::shared_ptr<const Prepared> CompiledFunction::prepare(std::span<const void* const> inputs, Threads threads,
                                                          const SegmentHook& hook) {
  const calls::Charge charge(first_->program().prepare.steps.empty() ? calls::Work::kBinding : calls::Work::kPacking);
  std::shared_ptr<const Prepared> memory;
  {
    const BriefLock lock(mutex_);
    reserved_.swap(memory);
  }
  return shared_with_others(first_->prepare(inputs, threads, std::move(memory), hook));
}

void CompiledFunction::tune(std::span<const void* const> inputs, const Prepared* prepared, Executor& executor,
                            const tune::Observer& observer) const {
  const calls::Charge charge(calls::Work::kTuning);
  compilation_->tune(run_inputs(inputs, prepared), executor, observer);
}

}  // namespace fusee
