// The family of plain loops: elementwise ops, views, pads, concats, gathers, reductions and scans, in any fusion.
#pragma once

#include <optional>

#include "cpu/family.h"

namespace fusee::cpu {

/// A task is a row, or a block of its columns. The columns run along the lanes of vectors.
struct LoopKernel {
  struct Config {
    int vectors = 1;           ///< Registers' worth of columns in one iteration of a map or scan.
    int64_t column_block = 0;  ///< Columns in a task, a multiple of any vector; 0 for whole rows.
    bool prefetch = false;     ///< Whether a row fetches the next one's RowStreams.

    FUSEE_FIELDS(vectors, column_block, prefetch)
  };

  RowLoops loops;
  Config config;

  FUSEE_FIELDS(loops, config)

  // As in cpu/family.h.
  std::string_view name() const;
  Dim tasks() const { return loops.rows * column_blocks(); }
  static Dim scratch_bytes() { return 0; }
  void emit(Scope& scope, Val task) const;
  Dim work(const CostModel& costs) const;
  void count(TrafficCounter& counter) const;
  void visit_config(const ConfigVisitor& visitor);
  bool has_valid_config() const;
  void set_default_config(const CostModel& costs);
  void add_shortlist(Variants<LoopKernel>& variants) const;
  void add_neighbours(Variants<LoopKernel>& variants) const;

  Dim column_blocks() const {
    return config.column_block == 0 ? 1 : ceil_div(loops.stages[0].columns, config.column_block);
  }
};

Kernel loop_kernel(RowLoops loops);

/// A kernel of several stages touches memory in some and computes in others, so the hardware's prefetch stalls.
/// Its most expensive map stage can fetch the next row instead.
struct RowStreams {
  size_t stage = 0;
  /// The start of each row that is read or written in memory. Each row has as many columns as `stage`.
  std::vector<Access> starts;
  int64_t element_bytes = 0;  ///< The sum of the element sizes of those rows.
};

RowStreams row_streams(const RowLoops& loops);

/// The estimated cycles for all the rows of a stage, on one thread.
double stage_cycles(const Stage& stage, const Dim& rows, const CostModel& costs);
/// See Backend::worth_sharing_rows.
bool worth_sharing_rows(const Stage& stage, const Dim& rows, const RowLoops& alone, const CostModel& costs);

}  // namespace fusee::cpu
