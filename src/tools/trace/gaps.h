#pragma once

#include <string>
#include <vector>

#include "tools/report/table.h"
#include "tools/trace/reader.h"

// A gap is time inside a span that has children, covered by none of them. Each thread has a tree of its own.
namespace fusee::trace {

struct Accounts {
  /// The spans of one name under one parent, together.
  struct Branch {
    std::string name;
    int depth = 0;
    int64_t count = 0;
    double total = 0;
    double self = 0;
    double gaps = 0;  ///< The self time of those that have children.
  };

  struct Gap {
    double length = 0;
    std::string inside;
    std::string after;   ///< Empty at the span's start.
    std::string before;  ///< Empty at its end.
  };

  std::vector<Branch> tree;  ///< Each is followed by those below it, in the order in which they first began.
  std::vector<Gap> largest;  ///< Largest first.
  double total = 0;          ///< Of the outermost spans.
  double gaps = 0;

  double gap_percent() const { return total > 0 ? 100 * gaps / total : 0; }
};

Accounts account(const std::vector<Interval>& spans);

/// The tree, the largest gaps, and last their share.
std::vector<report::Table> tables_of(const Accounts& accounts);

}  // namespace fusee::trace
