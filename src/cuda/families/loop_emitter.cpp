// Emits the code of the kernels that loop.h describes.
//
// A thread past the end of the rows or columns repeats the work of the last one and stores nothing. So loads need no
// branch, and every thread reaches each barrier.
#include <algorithm>
#include <optional>

#include "cuda/families/loop.h"
#include "cuda/families/row_reduction.h"

namespace fusee::cuda {
namespace {

using codegen::both;
using codegen::Evaluator;

/// One thread's place in the kernel.
struct Place {
  Val in_row;      ///< Among the threads of its row.
  Val row_exists;  ///< Empty if it always does.
  Val tile;
  Ptr shared;  ///< For reductions.
};

/// A stage as one version of the code runs it.
struct Sweep {
  const Stage& stage;
  VectorAxis axis;
  ElementStore store;  ///< Split by the axis.
  Dim trips;           ///< The vectors that a thread takes.
  bool is_unrolled;
};

std::vector<Sweep> sweeps_of(const LoopKernel& k, bool is_wide) {
  std::vector<Sweep> sweeps;
  for (const Stage& stage : k.loops.stages) {
    const VectorAxis axis{kColumn, stage.columns, is_wide ? k.lanes_of(stage) : 1};
    const Dim columns = k.loops.has_independent_columns() ? Dim(k.tile_columns()) : stage.columns;
    const Dim trips = ceil_div(columns, k.config.row_threads * axis.lanes);
    const int most = std::min(kMostUnrolledElements, kMostUnrolledCode / code_size(stage.store.value)) / axis.lanes;
    const bool is_unrolled = trips.is_constant() && trips.constant() <= (is_wide ? std::max(most, 1) : 1);
    sweeps.push_back({stage, axis, axis.split(stage.store), trips, is_unrolled});
  }
  return sweeps;
}

/// Emits the stages one after another. What an unrolled stage loads or computes stays in registers for the later ones.
class StageEmitter {
 public:
  StageEmitter(const Scope& scope, const LoopKernel& k, const Kernel& kernel, const Place& place,
               std::span<const Sweep> sweeps)
      : e_(scope.emitter()), scope_(scope), k_(k), kernel_(kernel), place_(place), sweeps_(sweeps) {}

  void emit() {
    for (const Sweep& sweep : sweeps_) {
      report_faults_if(e_, place_.row_exists);
      const Evaluator row = Evaluator(scope_, sweep.store.value, &cache_).with(all_lanes(e_, sweep.axis.lanes));
      if (sweep.stage.kind == Stage::Kind::kReduce) {
        emit_reduce(sweep, row);
      } else {
        emit_map(sweep, row);
      }
    }
  }

 private:
  /// A value in a register. `trip` is that of the unrolled stage, if the position has kVector.
  struct Kept {
    Access access;
    int trip;
    Val value;
  };

  /// One of the vectors of an unrolled stage.
  struct Vector {
    Evaluator values;
    Val exists;
  };

  static constexpr int kRolled = -1;

  static bool has_vector(const Dim& position) { return (position.indices() >> kVector & 1) != 0; }

  const Sweep* writer_of(BufferId buffer) const {
    const auto found = std::ranges::find(sweeps_, buffer, [](const Sweep& sweep) { return sweep.store.target.buffer; });
    return found == sweeps_.end() ? nullptr : &*found;
  }

  Val cached(const Expr& load, const std::function<Val()>& read) {
    const Sweep* const writer = writer_of(load.buffer);
    const bool is_scalar = writer && writer->stage.row_length() == 1;
    const int trip = has_vector(load.position) ? trip_ : 0;
    for (const Kept& kept : kept_) {
      if (kept.access.buffer == load.buffer &&
          (is_scalar || (kept.access.position == load.position && kept.trip == trip)))
        return kept.value;
    }
    const Val value = read();
    if (trip != kRolled && load.guard == kNoExpr && load.position.indices() >> kFirstLocal == 0)
      kept_.push_back({{load.buffer, load.position}, trip, value});
    return value;
  }

  /// Whether a later stage reads a result of this one that its thread has not kept.
  bool passes_through_memory(const Sweep& writer) const {
    const Access& target = writer.store.target;
    if (writer.stage.row_length() == 1) return false;
    return std::ranges::any_of(sweeps_, [&](const Sweep& reader) {
      return std::ranges::any_of(reader.store.value.exprs, [&](const Expr& expr) {
        return expr.kind == Expr::Kind::kLoad && expr.buffer == target.buffer &&
               !(writer.is_unrolled && reader.is_unrolled && expr.position == target.position);
      });
    });
  }

  bool is_scratch(const Sweep& sweep) const {
    return kernel_.buffers[sweep.store.target.buffer].scratch_offset.has_value();
  }

  Val first_vector(const Sweep& sweep) {
    return place_.tile * scope_(sweep.trips * k_.config.row_threads) + place_.in_row;
  }

  std::vector<Vector> unroll(const Sweep& sweep, const Evaluator& row) {
    const Dim count = sweep.axis.vectors();
    const int step = k_.config.row_threads;
    const Val first = first_vector(sweep);
    const bool is_tiled = k_.loops.has_independent_columns();
    std::vector<Vector> vectors;
    for (trip_ = 0; trip_ < sweep.trips.constant(); ++trip_) {
      const bool always = is_tiled ? mod(count, sweep.trips * step) == 0 : provably_le((trip_ + 1) * step, count);
      const Val index = first + trip_ * step;
      const Val exists = always ? Val() : index < scope_(count);
      report_faults_if(e_, both(place_.row_exists, exists));
      vectors.push_back({row.with(kVector, always ? index : min(index, scope_(count - 1))), exists});
    }
    return vectors;
  }

  Vals roll(const Sweep& sweep, const Evaluator& row, Vals state,
            const std::function<Vals(Evaluator&, const Vals&)>& body) {
    const int step = k_.config.row_threads;
    const Val first = first_vector(sweep);
    Val end = scope_(sweep.axis.vectors());
    if (k_.loops.has_independent_columns()) end = min(end, first + scope_(sweep.trips * step));
    trip_ = kRolled;
    return e_.fold(first, end, step, std::move(state), [&](Val index, const Vals& so_far) {
      Evaluator values = row.with(kVector, index);
      return body(values, so_far);
    });
  }

  void emit_reduce(const Sweep& sweep, const Evaluator& row) {
    const RowReduction reduction(sweep.stage, {k_.config.threads, k_.config.row_threads, sweep.axis.lanes});
    Vals partial = reduction.start(e_);
    if (sweep.is_unrolled) {
      for (const Vector& vector : unroll(sweep, row))
        partial = reduction.add(partial, vector.values.result(), vector.exists);
    } else {
      partial = roll(sweep, row, partial,
                     [&](Evaluator& values, const Vals& so_far) { return reduction.add(so_far, values.result()); });
    }
    const Val result = reduction.finish(partial, place_.shared);
    kept_.push_back({sweep.store.target, 0, result});
    if (!is_scratch(sweep))
      store(scope_.address(sweep.store.target), result, both(place_.row_exists, equal(place_.in_row, 0)));
  }

  void emit_map(const Sweep& sweep, const Evaluator& row) {
    const Access& target = sweep.store.target;
    const bool is_read_back = passes_through_memory(sweep);
    const auto write = [&](Evaluator& values, Val exists) {
      if (is_scratch(sweep) && !is_read_back) return;
      const Val wanted = both(exists, is_scratch(sweep) ? Val() : place_.row_exists);
      const auto body = [&] {
        values.scope().write(values.scope().buffer(target.buffer), target.position, values.result());
      };
      wanted ? e_.when(wanted, body) : body();
    };
    // The target may be an input that is updated in place, which the row's other threads must have read by then.
    const auto wait_for_readers = [&] {
      if (sweeps_.size() > 1 && !is_scratch(sweep)) wait_for_row();
    };

    if (sweep.is_unrolled) {
      std::vector<Vector> vectors = unroll(sweep, row);
      wait_for_readers();
      for (int trip = 0; trip < std::ssize(vectors); ++trip) {
        write(vectors[trip].values, vectors[trip].exists);
        kept_.push_back({target, trip, vectors[trip].values.result()});
      }
    } else {
      wait_for_readers();
      roll(sweep, row, {}, [&](Evaluator& values, const Vals&) {
        write(values, {});
        return Vals();
      });
    }
    if (is_read_back) wait_for_row();
  }

  void wait_for_row() {
    if (k_.config.row_threads > 1) barrier(e_);
  }

  Emitter& e_;
  Scope scope_;
  const LoopKernel& k_;
  const Kernel& kernel_;
  Place place_;
  std::span<const Sweep> sweeps_;
  std::vector<Kept> kept_;
  int trip_ = kRolled;
  Evaluator::LoadCache cache_ = [this](const Expr& load, const std::function<Val()>& read) {
    return cached(load, read);
  };
};

Ptr shared_for_reductions(Emitter& e, const LoopKernel& k) {
  int64_t bytes = 0;
  for (const Stage& stage : k.loops.stages) {
    if (stage.kind != Stage::Kind::kReduce) continue;
    bytes = std::max(bytes,
                     RowReduction(stage, {k.config.threads, k.config.row_threads, k.lanes_of(stage)}).shared_bytes());
  }
  return bytes == 0 ? Ptr() : shared_array(e, bytes);
}

}  // namespace

void LoopKernel::emit(Scope& scope, const Kernel& kernel) const {
  Emitter& e = scope.emitter();
  const Val thread = thread_index(e);
  const Val own_row = block_rows() == 1 ? e.index(0) : thread >> log2_of(config.row_threads);
  const auto [row_block, tile] = split_index(block_index(e), scope(row_tiles()), provably_le(loops.rows, block_rows()));
  const Val row = row_block * block_rows() + own_row;
  const bool always = mod(loops.rows, block_rows()) == 0;
  const Place place{thread & (config.row_threads - 1), always ? Val() : row < scope(loops.rows), tile,
                    shared_for_reductions(e, *this)};
  scope.bind(kRow, always ? row : min(row, scope(loops.rows - 1)));
  if (kernel.row_bytes != 0)
    use_as_scratch(block_scratch(scope(kernel.row_bytes * scratch_rows())) + own_row * scope(kernel.row_bytes));

  const std::vector<Sweep> wide = sweeps_of(*this, true);
  Alignment alignment;
  for (const Sweep& sweep : wide) alignment.add(sweep.axis, sweep.store);
  const auto version = [&](const Scope& assuming, std::span<const Sweep> sweeps) {
    StageEmitter(assuming, *this, kernel, place, sweeps).emit();
    return Vals();
  };
  branch_with_fallback(
      alignment.holds(scope, kernel), [&] { return version(alignment.assumed_in(scope), wide); },
      [&] { return version(scope, sweeps_of(*this, false)); });
}

}  // namespace fusee::cuda
