// Finds the gaps in a trace. A gap is time inside a span that has children, but is covered by none of them. Each thread
// has its own tree of spans.
#pragma once

#include <string>
#include <vector>

#include "tools/report/table.h"
#include "tools/trace/reader.h"

namespace fusee::trace {

/// Where a trace's time went, in microseconds.
struct Accounts {
  /// The totals of all spans with the same name and parent.
  struct Branch {
    std::string name;
    int depth = 0;
    int64_t count = 0;
    double total = 0;
    double self = 0;
    double gaps = 0;  ///< The self time of the spans that have children.
  };

  struct Gap {
    double length = 0;
    std::string inside;
    std::string after;   ///< Empty at the span's start.
    std::string before;  ///< Empty at its end.
  };

  std::vector<Branch> tree;  ///< In preorder, with siblings in the order of their first start.
  std::vector<Gap> largest;  ///< Largest first.
  double total = 0;          ///< The time of the outermost spans.
  double gaps = 0;

  double gap_percent() const { return total > 0 ? 100 * gaps / total : 0; }
};

Accounts account(const std::vector<Interval>& spans);

/// Three tables: the tree of spans, the largest gaps, and the share of the time that is in gaps.
std::vector<report::Table> tables_of(const Accounts& accounts);

}  // namespace fusee::trace
