#include "tools/trace/gaps.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "support/error.h"

namespace fusee::trace {
namespace {

constexpr size_t kGapsShown = 10;
constexpr int kDeepestIndent = 40;

class Accountant {
 public:
  /// Spans must arrive grouped by thread, with each parent before its children.
  void add(const Interval& span) {
    while (!open_.empty() && (open_.back().span->thread != span.thread || !is_inside(span, open_.back()))) close();
    Open entry{.span = &span, .end = span.end, .covered_until = span.start};
    if (open_.empty()) {
      accounts_.total += span.end - span.start;
    } else {
      Open& parent = open_.back();
      // Rounding can make a span outlast its parent, or begin before its neighbour ends.
      entry.end = std::min(span.end, parent.end);
      add_gap(parent, span.start, span.name);
      parent.covered_until = std::max(parent.covered_until, entry.end);
      parent.last_child = &span;
    }
    entry.node = child_of(open_.empty() ? 0 : open_.back().node, span.name);
    open_.push_back(entry);
  }

  Accounts finish() && {
    while (!open_.empty()) close();
    std::vector<size_t> waiting{0};
    while (!waiting.empty()) {
      Node& node = nodes_[waiting.back()];
      waiting.pop_back();
      waiting.insert(waiting.end(), node.children.rbegin(), node.children.rend());
      if (node.branch.count > 0) accounts_.tree.push_back(std::move(node.branch));
    }
    return std::move(accounts_);
  }

 private:
  struct Node {
    Accounts::Branch branch;
    std::vector<size_t> children;
  };

  struct Open {
    const Interval* span;
    double end;
    double covered_until;
    const Interval* last_child = nullptr;
    size_t node = 0;
  };

  /// Tests the span's midpoint, so that a small overlap at either end does not decide.
  static bool is_inside(const Interval& span, const Open& parent) {
    return span.start < parent.end && span.start + (span.end - span.start) / 2 <= parent.end;
  }

  size_t child_of(size_t parent, const std::string& name) {
    const auto [entry, fresh] = indices_.try_emplace({parent, name}, nodes_.size());
    if (fresh) {
      nodes_[parent].children.push_back(nodes_.size());
      nodes_.push_back({{name, static_cast<int>(open_.size())}});
    }
    return entry->second;
  }

  void add_gap(const Open& parent, double until, const std::string& next) {
    const double length = until - parent.covered_until;
    if (length <= 0) return;
    nodes_[parent.node].branch.self += length;
    nodes_[parent.node].branch.gaps += length;
    accounts_.gaps += length;
    std::vector<Accounts::Gap>& largest = accounts_.largest;
    const auto place = std::ranges::upper_bound(largest, length, std::greater(), &Accounts::Gap::length);
    if (static_cast<size_t>(place - largest.begin()) >= kGapsShown) return;
    largest.insert(place, {length, parent.span->name, parent.last_child ? parent.last_child->name : "", next});
    largest.resize(std::min(largest.size(), kGapsShown));
  }

  void close() {
    const Open& entry = open_.back();
    Accounts::Branch& branch = nodes_[entry.node].branch;
    ++branch.count;
    branch.total += entry.end - entry.span->start;
    if (entry.last_child) {
      add_gap(entry, entry.end, "");
    } else {
      branch.self += entry.end - entry.span->start;
    }
    open_.pop_back();
  }

  Accounts accounts_;
  std::vector<Node> nodes_ = std::vector<Node>(1);  ///< Node 0 is the parent of the outermost spans.
  std::map<std::pair<size_t, std::string>, size_t> indices_;
  std::vector<Open> open_;
};

std::string milliseconds(double microseconds) { return fmt::format("{:.3f}", microseconds / 1e3); }

}  // namespace

Accounts account(const std::vector<Interval>& spans) {
  std::map<std::string_view, size_t> threads;
  std::vector<const Interval*> ordered;
  for (const Interval& span : spans) {
    threads.try_emplace(span.thread, threads.size());
    ordered.push_back(&span);
  }
  // A span of no length is not taken for a child of the one that starts with it.
  std::ranges::stable_sort(ordered, {}, [&](const Interval* s) {
    return std::tuple(threads[s->thread], s->start, s->end > s->start, -s->end);
  });
  Accountant accountant;
  for (const Interval* span : ordered) accountant.add(*span);
  return std::move(accountant).finish();
}

std::vector<report::Table> tables_of(const Accounts& accounts) {
  report::Table tree{.columns = {{"total ms", true}, {"self ms", true}, {"gaps ms", true}, {"count", true}, {"span"}}};
  for (const Accounts::Branch& branch : accounts.tree) {
    tree.rows.push_back({milliseconds(branch.total), milliseconds(branch.self),
                         branch.gaps > 0 ? milliseconds(branch.gaps) : "", std::to_string(branch.count),
                         std::string(2 * std::min(branch.depth, kDeepestIndent), ' ') + branch.name});
  }
  report::Table largest{.caption = accounts.largest.empty() ? "There are no gaps." : "The largest gaps:",
                        .columns = {{"ms", true}, {"inside"}, {"after"}, {"before"}}};
  for (const Accounts::Gap& gap : accounts.largest) {
    largest.rows.push_back({milliseconds(gap.length), gap.inside, gap.after.empty() ? "(its start)" : gap.after,
                            gap.before.empty() ? "(its end)" : gap.before});
  }
  const std::string share = fmt::format("In gaps: {} of {} ms, {:.1f}%", milliseconds(accounts.gaps),
                                        milliseconds(accounts.total), accounts.gap_percent());
  return {std::move(tree), std::move(largest), {share}};
}

}  // namespace fusee::trace
