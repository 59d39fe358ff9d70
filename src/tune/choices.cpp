#include "tune/choices.h"

#include <bit>
#include <cmath>
#include <set>
#include <unordered_map>

#include "schedule/traffic.h"
#include "support/hash.h"
#include "support/trace.h"

namespace fusee::tune {
namespace {

/// The share of a kernel's time that measuring a candidate in it is expected to save.
double expected_share_saved(const FusionCandidate& candidate, const Kernel& kernel) {
  constexpr double kIrregular = 0.1;
  constexpr double kRows = 0.01;
  constexpr double kPlain = 0.001;
  // A contraction's time goes into its products, whatever is fused with its epilogue.
  const bool affected = candidate.kind == FusionCandidate::Kind::kEpilogue || kernel.row_loops() != nullptr;
  if (candidate.irregular && affected) return kIrregular;
  return candidate.kind == FusionCandidate::Kind::kRows ? kRows : kPlain;
}

void add_verdicts(FusionPolicy& policy, const CandidateGroup& group, bool fused) {
  for (const FusionCandidate& candidate : group.candidates) {
    if (candidate.fused != fused) policy.verdicts[candidate.site()] = fused;
  }
}

}  // namespace

std::vector<KernelUse> kernel_uses(const Schedule& schedule, const Backend& backend) {
  std::vector<KernelUse> uses(schedule.kernels.size());
  for (size_t step = 0; step < schedule.plan.steps.size(); ++step) {
    KernelUse& use = uses[schedule.plan.steps[step].kernel];
    use.steps.push_back(step);
    use.calls += schedule.step_infos[step].runs;
  }
  for (size_t i = 0; i < uses.size(); ++i) {
    const int64_t work = backend.hinted_work(schedule.kernels[i]);
    // With symbolic sizes, equal kernels share results while their work has the same order of magnitude.
    uses[i].key = hash_combine(schedule.identities[i], std::bit_width<uint64_t>(work));
    uses[i].estimated_seconds = backend.estimated_seconds(work, traffic(schedule, uses[i].steps[0], backend.hints()));
  }
  return uses;
}

Choices::Choices(Graph graph, std::shared_ptr<const Device> device, bool fuse, std::vector<OutputAlias> aliases,
                 Store store)
    : graph_(std::move(graph)),
      device_(std::move(device)),
      policy_{.fuse = fuse},
      aliases_(std::move(aliases)),
      store_(std::move(store)),
      schedule_(schedule_with(policy_)) {
  trace::Span span("estimate");
  uses_ = kernel_uses(schedule_, *device_);
  for (const Step& step : schedule_.plan.steps) graph_key_ = hash_combine(graph_key_, uses_[step.kernel].key);
  for (const KernelUse& use : uses_) estimated_seconds_ += use.estimated_seconds * static_cast<double>(use.calls);
  span.next("group candidates");
  span.describe("{} candidates", schedule_.candidates.size());
  if (fuse) group_candidates();

  std::vector<Key> keys{graph_key_};
  for (const CandidateGroup& group : groups_) keys.push_back(group.key);
  for (const KernelUse& use : uses_) keys.push_back(use.key);
  span.close();
  load(keys);
  span.next("apply verdicts");
  for (const KernelUse& use : uses_) records_.kernels.try_emplace(use.key);
  for (int group = 0; group < std::ssize(groups_); ++group) {
    if (const FusionRecord* record = fusion_record(group)) add_verdicts(policy_, groups_[group], record->fused);
  }
  span.close();
  if (!policy_.verdicts.empty()) schedule_ = schedule_with(policy_);
  uses_ = configure(schedule_);
}

void Choices::group_candidates() {
  struct Place {
    Key key = 0;
    int step = -1;  ///< The first that computes the node.
  };
  std::vector<Place> places(graph_.size());
  for (int step = 0; step < std::ssize(schedule_.step_infos); ++step) {
    const std::vector<NodeId>& nodes = schedule_.step_infos[step].nodes;
    for (size_t i = 0; i < nodes.size(); ++i) {
      Place& place = places[nodes[i]];
      place.key = hash_combine(hash_combine(place.key, uses_[schedule_.plan.steps[step].kernel].key), i);
      if (place.step < 0) place.step = step;
    }
  }

  std::unordered_map<Key, size_t> indices;
  for (const FusionCandidate& candidate : schedule_.candidates) {
    const Place& producer = places[candidate.producer];
    const Place& consumer = places[candidate.consumer];
    if (producer.step < 0 || consumer.step < 0) continue;  // It has no elements.
    const Key key = hash_combine(
        hash_combine(producer.key, consumer.key),
        hash_combine(2 * static_cast<int>(candidate.kind) + candidate.fused, hash_text(candidate.obstacle)));
    const auto [entry, fresh] = indices.emplace(key, groups_.size());
    CandidateGroup& group = fresh ? groups_.emplace_back(CandidateGroup{key}) : groups_[entry->second];
    group.candidates.push_back(candidate);
    for (const int step : std::set{producer.step, consumer.step}) {
      const int kernel = schedule_.plan.steps[step].kernel;
      group.estimated_seconds += uses_[kernel].estimated_seconds;
      const auto runs = static_cast<double>(schedule_.step_infos[step].runs);
      group.expected_saving +=
          runs * uses_[kernel].estimated_seconds * expected_share_saved(candidate, schedule_.kernels[kernel]);
    }
  }
  // Candidates can affect each other, as along a chain, so a verdict does not carry over to a group of another size.
  for (CandidateGroup& group : groups_) group.key = hash_combine(group.key, group.candidates.size());
}

void Choices::load(const std::vector<Key>& keys) {
  Records loaded = store_.load(keys);
  records_.kernels.merge(loaded.kernels);
  records_.fusions.merge(loaded.fusions);
  records_.graphs.merge(loaded.graphs);
}

std::vector<KernelUse> Choices::configure(Schedule& schedule) {
  trace::Span span("estimate");
  std::vector<KernelUse> uses = kernel_uses(schedule, *device_);
  std::vector<Key> unknown;
  for (const KernelUse& use : uses) {
    if (!records_.kernels.contains(use.key)) unknown.push_back(use.key);
  }
  span.close();
  load(unknown);

  span.next("configure");
  for (size_t i = 0; i < uses.size(); ++i) {
    Kernel& kernel = schedule.kernels[i];
    KernelRecord& record = records_.kernels[uses[i].key];
    if (std::optional<Kernel> chosen = kernel.with_config(record.chosen)) kernel = std::move(*chosen);
    record.work = device_->hinted_work(kernel);
    std::erase_if(record.timings, [&](const Timing& timing) { return timing.work != record.work; });
  }
  schedule.fit_steps(*device_);
  return uses;
}

const FusionRecord* Choices::fusion_record(int group) const {
  const auto found = records_.fusions.find(groups_[group].key);
  return found == records_.fusions.end() ? nullptr : &found->second;
}

GraphRecord Choices::graph_record() const {
  const auto found = records_.graphs.find(graph_key_);
  return found == records_.graphs.end() ? GraphRecord{} : found->second;
}

bool Choices::stands(int group) const {
  const FusionCandidate& own = groups_[group].candidates[0];
  const bool fused = fusion_record(group) && own.legal() ? fusion_record(group)->fused : own.fused;
  return std::ranges::any_of(schedule_.candidates, [&](const FusionCandidate& candidate) {
    return candidate.site() == own.site() && candidate.fused == fused && candidate.legal() == own.legal();
  });
}

Schedule Choices::flipped(int group) {
  FusionPolicy policy = policy_;
  add_verdicts(policy, groups_[group], !groups_[group].candidates[0].fused);
  Schedule result = schedule_with(policy);
  configure(result);
  return result;
}

Choices::Changes& Choices::changes() { return changes_ ? *changes_ : changes_.emplace(Changes{schedule_, policy_}); }

void Choices::record_kernel(int kernel, KernelRecord record) {
  Kernel& current = schedule_.kernels[kernel];
  const KernelUse& use = uses_[kernel];
  if (const std::string config = current.config_text(); record.chosen != config) {
    changes().configs_before.try_emplace(use.key, config);
    const Timing* before = record.find(config);
    const Timing* after = record.find(record.chosen);
    if (before && after) changes().seconds_saved += (before->seconds - after->seconds) * static_cast<double>(use.calls);
    current = current.with_config(record.chosen).value_or(current);
    schedule_.fit_steps(*device_);
  }
  unsaved_.kernels[use.key] = records_.kernels[use.key] = std::move(record);
}

void Choices::record_fusion(int group, FusionRecord record, Schedule flipped) {
  const CandidateGroup& candidates = groups_[group];
  if (record.fused != candidates.candidates[0].fused) {
    changes().groups.push_back(group);
    changes().seconds_saved +=
        std::abs(record.fused_seconds - record.separate_seconds) * static_cast<double>(candidates.candidates.size());
    add_verdicts(policy_, candidates, record.fused);
    uses_ = kernel_uses(flipped, *device_);
    schedule_ = std::move(flipped);
  }
  unsaved_.fusions[candidates.key] = records_.fusions[candidates.key] = record;
}

void Choices::record_graph(GraphRecord record) { unsaved_.graphs[graph_key_] = records_.graphs[graph_key_] = record; }

void Choices::adopt_changes() {
  if (!changes_) return;
  for (const auto& entry : changes_->configs_before) unsaved_.kernels[entry.first] = records_.kernels.at(entry.first);
  for (const int group : changes_->groups) unsaved_.fusions[groups_[group].key] = *fusion_record(group);
  changes_.reset();
  ++revision_;
}

void Choices::reject_changes() {
  if (!changes_) return;
  for (const auto& [key, config] : changes_->configs_before) {
    records_.kernels.at(key).chosen = config;
    unsaved_.kernels[key] = records_.kernels.at(key);
  }
  for (const int group : changes_->groups) {
    FusionRecord& record = records_.fusions.at(groups_[group].key);
    record.fused = !record.fused;
    unsaved_.fusions[groups_[group].key] = record;
  }
  restore_adopted();
}

void Choices::start_over() {
  withhold_changes(records_);
  withhold_changes(unsaved_);
  restore_adopted();
  finished_.clear();
  has_skipped_ = false;
}

void Choices::withhold_changes(Records& records) const {
  if (!changes_) return;
  for (auto& [key, record] : records.kernels) {
    const auto before = changes_->configs_before.find(key);
    if (before == changes_->configs_before.end()) continue;
    for (Timing& timing : record.timings) {
      if (timing.config == record.chosen) timing.state = Timing::State::kOpen;
    }
    record.chosen = before->second;
  }
  for (const int group : changes_->groups) records.fusions.erase(groups_[group].key);
}

void Choices::restore_adopted() {
  if (!changes_) return;
  schedule_ = std::move(changes_->before);
  policy_ = std::move(changes_->policy_before);
  uses_ = kernel_uses(schedule_, *device_);
  changes_.reset();
}

bool Choices::save() {
  Records adopted = unsaved_;
  withhold_changes(adopted);
  if (!store_.save(adopted)) return false;
  unsaved_ = {};
  return true;
}

}  // namespace fusee::tune
