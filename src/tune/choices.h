// The state of one graph's tuning: its schedule, and the measurements that have overruled the cost model.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tune/device.h"
#include "tune/records.h"
#include "tune/store.h"

namespace fusee::tune {

/// The candidates of the cost model's schedule that are at the same place in equal kernels. One verdict serves them
/// all.
struct CandidateGroup {
  Key key = 0;
  std::vector<FusionCandidate> candidates;
  /// The cost model's time for the kernels that hold these candidates.
  double estimated_seconds = 0;
  /// The seconds that measuring the group is expected to save, over all the runs of those kernels.
  double expected_saving = 0;
  /// Why it cannot be measured, once that is known.
  std::string hindrance;
};

/// How a schedule uses one of its kernels.
struct KernelUse {
  Key key = 0;
  std::vector<size_t> steps;
  int64_t calls = 0;  ///< The total runs of those steps.
  /// The cost model's time for one call.
  double estimated_seconds = 0;
};

/// One for each of the schedule's kernels.
std::vector<KernelUse> kernel_uses(const Schedule& schedule, const Backend& backend);

/// A graph's schedule: the cost model's, overruled by what has been measured, in this process or an earlier one.
///
/// A race that is won changes schedule() at once, so that later races build on it. But programs are made of adopted(),
/// and only that is stored. The changes reach it together, once the whole call has been shown to gain from them.
class Choices {
 public:
  Choices(Graph graph, std::shared_ptr<const Device> device, bool fuse, std::vector<OutputAlias> aliases, Store store);

  const Graph& graph() const { return graph_; }
  const Device& device() const { return *device_; }
  const Schedule& schedule() const { return schedule_; }
  const Schedule& adopted() const { return changes_ ? changes_->before : schedule_; }
  const std::vector<KernelUse>& uses() const { return uses_; }
  const std::vector<CandidateGroup>& groups() const { return groups_; }
  /// The cost model's time for one run of its own schedule.
  double estimated_seconds() const { return estimated_seconds_; }
  /// The key of the graph's record: a hash of the cost model's schedule.
  Key key() const { return graph_key_; }
  /// Counts the changes to the adopted schedule.
  int revision() const { return revision_; }
  const std::string& store_problem() const { return store_.problem(); }

  const KernelRecord& kernel_record(int kernel) const { return records_.kernels.at(uses_[kernel].key); }
  /// Null unless it has been measured.
  const FusionRecord* fusion_record(int group) const;
  GraphRecord graph_record() const;

  /// Whether the schedule still has the group's candidates as they were decided, after the verdicts on others.
  bool stands(int group) const;
  /// The schedule if a group that has no record were decided the other way.
  Schedule flipped(int group);

  void record_kernel(int kernel, KernelRecord record);
  /// Records a verdict. If it goes against the cost model, `flipped` becomes the schedule, and the kernels are
  /// renumbered.
  void record_fusion(int group, FusionRecord record, Schedule flipped);
  void record_hindrance(int group, std::string hindrance) { groups_[group].hindrance = std::move(hindrance); }
  void record_graph(GraphRecord record);
  /// Notes that a kernel gets no more races in this process.
  void record_finished(int kernel) { finished_.insert(uses_[kernel].key); }
  bool is_finished(int kernel) const { return finished_.contains(uses_[kernel].key); }
  /// Notes that something was not measured, which a larger budget might allow.
  void record_skipped() { has_skipped_ = true; }
  bool has_skipped() const { return has_skipped_; }

  bool has_changes() const { return changes_.has_value(); }
  /// The seconds that the changes save in each call, going by their own races.
  double expected_saving() const { return changes_ ? changes_->seconds_saved : 0; }
  void adopt_changes();
  /// Returns to the adopted schedule, and does not try these changes again.
  void reject_changes();
  /// Returns to the adopted schedule, and forgets what was finished or skipped. The changes may be tried again.
  void start_over();

  /// Writes what is new to the store, and returns whether it could.
  bool save();

 private:
  struct Changes {
    Schedule before;
    FusionPolicy policy_before;
    std::map<Key, std::string> configs_before;
    std::vector<int> groups;
    double seconds_saved = 0;
  };

  Changes& changes();
  /// Takes the changes out of these records, as if their races had been cut short.
  void withhold_changes(Records& records) const;
  void restore_adopted();
  void group_candidates();
  Schedule schedule_with(const FusionPolicy& policy) const {
    return fusee::schedule(graph_, *device_, policy, aliases_);
  }
  void load(const std::vector<Key>& keys);
  /// Gives the kernels their chosen configs.
  std::vector<KernelUse> configure(Schedule& schedule);

  Graph graph_;
  std::shared_ptr<const Device> device_;
  FusionPolicy policy_;
  std::vector<OutputAlias> aliases_;
  Store store_;
  Schedule schedule_;
  std::vector<KernelUse> uses_;
  std::vector<CandidateGroup> groups_;
  Key graph_key_ = 0;
  double estimated_seconds_ = 0;
  int revision_ = 0;
  Records records_;
  Records unsaved_;
  std::optional<Changes> changes_;
  std::set<Key> finished_;
  bool has_skipped_ = false;
};

}  // namespace fusee::tune
