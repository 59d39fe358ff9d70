// Emits the code of the kernels that matmul.h describes.
#include <algorithm>

#include "cuda/families/matmul.h"
#include "cuda/families/operand_tile.h"

namespace fusee::cuda {
namespace {

/// The tiles of both operands that one round multiplies.
struct Factors {
  const OperandTiles& left;
  OperandTiles::Tile left_tile;
  const OperandTiles& right;
  OperandTiles::Tile right_tile;
};

/// How the threads of a block share the sums of a tile.
class Sums {
 public:
  virtual ~Sums() = default;

  virtual Vals zeros() const = 0;
  /// Adds the product of the first `depth` of the tiles, in whole steps.
  virtual Vals add_product(const Vals& sums, const Factors& factors, Val depth) const = 0;
  /// Calls `put` with each of the thread's runs of neighbouring columns.
  virtual void hand_out(const Vals& sums, const std::function<void(Val row, Val column, Val run)>& put) const = 0;
};

/// The threads form a grid, and each has a vector of columns in each of a few rows.
class MultiplyAddSums final : public Sums {
 public:
  MultiplyAddSums(Emitter& e, const MatMulKernel& k)
      : e_(e),
        k_(k),
        rows_(k.tile_rows / (MatMulKernel::kThreads / kGridColumns)),
        columns_(k.tile_columns / kGridColumns),
        first_row_((thread_index(e) >> log2_of(kGridColumns)) * rows_),
        first_column_((thread_index(e) & (kGridColumns - 1)) * columns_) {}

  Vals zeros() const override {
    Vals sums(rows_, e_.constant(k_.dtype, int64_t{0}, columns_));
    return sums;
  }

  Vals add_product(const Vals& sums, const Factors& factors, Val depth) const override {
    constexpr int kUnrolled = 8;
    return e_.fold(0, depth, kUnrolled, sums, [&](Val first, Vals next) {
      for (int i = 0; i < kUnrolled; ++i) {
        const Val a = factors.left.read(factors.left_tile, first_row_, first + i, rows_);
        const Val b = factors.right.read(factors.right_tile, first_column_, first + i, columns_);
        for (int row = 0; row < rows_; ++row) next[row] = multiply_add(lane(a, row), b, next[row]);
      }
      return next;
    });
  }

  void hand_out(const Vals& sums, const std::function<void(Val, Val, Val)>& put) const override {
    for (int row = 0; row < rows_; ++row) put(first_row_ + row, first_column_, sums[row]);
  }

 private:
  static constexpr int kGridColumns = 16;

  Val multiply_add(Val a, Val b, Val sum) const {
    if (is_float(sum.dtype)) return fma(a, b, sum);
    const auto low_half = [](Val x) { return (x << 16) >> 16; };
    return k_.pairs ? sum + low_half(a) * low_half(b) + (a >> 16) * (b >> 16) : sum + a * b;
  }

  Emitter& e_;
  const MatMulKernel& k_;
  int rows_;
  int columns_;
  Val first_row_;
  Val first_column_;
};

/// Each of the four warps has a quarter of the tile, as fragments of 16 rows by 8 columns. A thread has four sums of
/// each.
class TensorCoreSums final : public Sums {
 public:
  TensorCoreSums(Emitter& e, const MatMulKernel& k)
      : e_(e),
        k_(k),
        warps_across_(k.tile_rows == 16 ? 4 : 2),
        rows_(k.tile_rows * warps_across_ / 4),
        columns_(k.tile_columns / warps_across_),
        first_row_((thread_index(e) >> log2_of(warps_across_ * kWarp)) * rows_),
        first_column_((thread_index(e) >> log2_of(kWarp) & (warps_across_ - 1)) * columns_) {}

  Vals zeros() const override {
    Vals sums(rows_ * columns_ / kWarp, e_.constant(DType::kF32, 0.0));
    return sums;
  }

  Vals add_product(const Vals& sums, const Factors& factors, Val depth) const override {
    Vals next = sums;
    for (int first = 0; first < k_.tile_depth; first += k_.step_depth())
      next = e_.branch(depth > first, [&] { return add_step(next, factors, first); }, [&] { return next; });
    return next;
  }

  void hand_out(const Vals& sums, const std::function<void(Val, Val, Val)>& put) const override {
    const Val thread = thread_index(e_) & (kWarp - 1);
    auto own = sums.begin();
    for (int row = 0; row < rows_; row += 16) {
      for (int column = 0; column < columns_; column += 8) {
        for (const int lower : {0, 8}) {
          put(first_row_ + (thread >> 2) + (row + lower), first_column_ + (thread & 3) * 2 + column,
              join(own[0], own[1]));
          own += 2;
        }
      }
    }
  }

 private:
  /// A step is as deep as two fragments.
  Vals add_step(Vals sums, const Factors& factors, int depth) const {
    std::vector<std::array<Val, 4>> rights;
    for (int column = 0; column < columns_; column += 8)
      rights.push_back(factors.right.read_matrices(factors.right_tile, first_column_ + column, depth, 8));
    for (const int half : {0, 1}) {
      auto own = sums.begin();
      for (int row = 0; row < rows_; row += 16) {
        const std::array<Val, 4> a =
            factors.left.read_matrices(factors.left_tile, first_row_ + row, depth + 16 * half, 16);
        for (const std::array<Val, 4>& b : rights) {
          const std::array<Val, 4> added =
              multiply_fragments(k_.staged, a, {b[2 * half], b[2 * half + 1]}, {own[0], own[1], own[2], own[3]});
          own = std::ranges::copy(added, own).out;
        }
      }
    }
    return sums;
  }

  Emitter& e_;
  const MatMulKernel& k_;
  int warps_across_;
  int rows_;
  int columns_;
  Val first_row_;
  Val first_column_;
};

/// The products of the tiles numbered [first, end), of which there is at least one. Each round multiplies one pair of
/// them, while it loads later ones into the slots of the round before.
Vals multiply(const MatMulKernel& k, const Sums& layout, const OperandTiles& left, const OperandTiles& right, Val depth,
              Val first, Val end) {
  Emitter& e = *first.emitter;
  const int lead = std::max(left.lead(), right.lead());
  const auto load_early = [&](const OperandTiles& operand, Val ahead) {
    const OperandTiles::Tile tile = operand.tile(first + ahead, end);
    operand.stage(tile, operand.fetch(tile));
  };
  e.loop(0, lead, 1, [&](Val ahead) {
    for (const OperandTiles* operand : {&left, &right}) {
      if (operand->lead() == lead) load_early(*operand, ahead);
    }
    end_group_of_copies(e);
  });
  for (const OperandTiles* operand : {&left, &right}) {
    if (operand->lead() < lead) load_early(*operand, e.index(0));
  }

  const Val whole_steps = (depth + (k.step_depth() - 1)) & -k.step_depth();
  Vals totals = e.fold(first, end, 1, layout.zeros(), [&](Val number, const Vals& sums) {
    wait_for_copies(e, lead - 1);
    barrier(e);
    const OperandTiles::Tile later_left = left.tile(number + left.lead(), end);
    const OperandTiles::Tile later_right = right.tile(number + right.lead(), end);
    const Vals a = left.fetch(later_left);
    const Vals b = right.fetch(later_right);
    end_group_of_copies(e);

    const Factors factors{left, left.tile(number, end), right, right.tile(number, end)};
    const bool is_whole = mod(k.depth, k.tile_depth) == 0;
    Vals next = layout.add_product(
        sums, factors, is_whole ? e.index(k.tile_depth) : min(whole_steps - number * k.tile_depth, k.tile_depth));
    left.stage(later_left, a);
    right.stage(later_right, b);
    return next;
  });
  wait_for_copies(e, 0);
  barrier(e);
  return totals;
}

Vals multiply_all(const MatMulKernel& k, const Sums& layout, const OperandTiles& left, const OperandTiles& right,
                  Scope scope) {
  Emitter& e = scope.emitter();
  const Val depth = scope(k.depth);
  const Val tiles = scope(ceil_div(k.depth, k.tile_depth));
  if (!k.sums_in_pieces()) {
    return e.branch(
        tiles > 0, [&] { return multiply(k, layout, left, right, depth, e.index(0), tiles); },
        [&] { return layout.zeros(); });
  }
  const int64_t piece = MatMulKernel::kLongestSum / k.tile_depth;
  return e.fold(0, tiles, piece, layout.zeros(), [&](Val first, const Vals& totals) {
    Vals sums = multiply(k, layout, left, right, depth, first, min(first + piece, tiles));
    for (size_t i = 0; i < sums.size(); ++i) sums[i] = totals[i] + sums[i];
    return sums;
  });
}

/// A tile's sums in shared memory, from which the epilogue reads them along the rows.
struct TileOfSums {
  Ptr start;
  int stride;
  Val first_row;
  Val first_column;
};

void emit_epilogue(const Scope& outer, const MatMulKernel& k, const TileOfSums& tile, int lanes) {
  Scope scope = outer;
  Emitter& e = scope.emitter();
  const ElementStore epilogue = VectorAxis{kColumn, k.columns, lanes}.split(k.epilogue);
  const Val rows = scope(k.rows);
  const Val columns = scope(k.columns);
  e.loop(thread_index(e) * lanes, k.tile_rows * k.tile_columns, int64_t{MatMulKernel::kThreads} * lanes,
         [&](Val element) {
           const Val row = element >> log2_of(k.tile_columns);
           const Val column = element & (k.tile_columns - 1);
           e.when((tile.first_row + row < rows) & (tile.first_column + column < columns), [&] {
             const Val sums = load(tile.start + (row * tile.stride + column), lanes);
             codegen::Evaluator values = codegen::Evaluator(scope, epilogue.value)
                                             .with(kRow, tile.first_row + row)
                                             .with(kVector, (tile.first_column + column) >> log2_of(lanes))
                                             .with(all_lanes(e, lanes), sums);
             values.scope().write(scope.buffer(epilogue.target.buffer), epilogue.target.position, values.result());
           });
         });
}

}  // namespace

void MatMulKernel::emit(Scope& scope, const Kernel& kernel) const {
  Emitter& e = scope.emitter();
  const auto [band, column_tile] = split_index(block_index(e), scope(ceil_div(columns, tile_columns)));
  const auto [batch, row_tile] = split_index(band, scope(ceil_div(rows, tile_rows)), batches == 1);
  scope.bind(kBatch, batch);
  TileOfSums tile{
      .stride = tile_columns + 8, .first_row = row_tile * tile_rows, .first_column = column_tile * tile_columns};

  OperandTiles a(scope, kernel, left, rows, tile_rows, tile.first_row);
  OperandTiles b(scope, kernel, right, columns, tile_columns, tile.first_column);
  Ptr shared =
      shared_array(e, std::max(a.shared_bytes() + b.shared_bytes(), int64_t{tile_rows} * tile.stride * size_of(dtype)));
  shared.is_aligned = true;
  a.place_at(shared);
  b.place_at(shared + a.shared_bytes());
  tile.start = shared.as(dtype);

  std::unique_ptr<const Sums> layout;
  if (is_half(staged)) {
    layout = std::make_unique<TensorCoreSums>(e, *this);
  } else {
    layout = std::make_unique<MultiplyAddSums>(e, *this);
  }
  const Vals sums = branch_with_fallback(
      a.is_aligned() & b.is_aligned(), [&] { return multiply_all(*this, *layout, a, b, scope); },
      [&] { return multiply_all(*this, *layout, a.unaligned(), b.unaligned(), scope); });
  layout->hand_out(sums, [&](Val row, Val column, Val run) { store(tile.start + (row * tile.stride + column), run); });
  barrier(e);

  const VectorAxis axis{kColumn, columns, kVectorBytes / size_of(dtype)};
  Alignment alignment;
  alignment.add(axis, axis.split(epilogue));
  const auto finish = [&](const Scope& assuming, int lanes) {
    emit_epilogue(assuming, *this, tile, lanes);
    return Vals();
  };
  branch_with_fallback(
      alignment.holds(scope, kernel), [&] { return finish(alignment.assumed_in(scope), axis.lanes); },
      [&] { return finish(scope, 1); });
}

}  // namespace fusee::cuda
