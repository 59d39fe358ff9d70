// Brings the tiles of one operand of a matrix product into shared memory, and from there into registers.
#pragma once

#include <array>

#include "cuda/families/matmul.h"

namespace fusee::cuda {

/// How an operand gets into shared memory, and how it lies there. A tile has `side` lines, which are rows of the left
/// operand or columns of the right one, and the kernel's `tile_depth`.
struct OperandLayout {
  OperandLayout(const MatMulKernel& k, const Formula& formula, const Dim& lines, int side);

  /// Padding of one vector spreads the lines of a matrix over all the banks.
  int stride() const { return (is_stored_by_lines ? depth : side) + axis.lanes; }
  int tile_elements() const { return (is_stored_by_lines ? side : depth) * stride(); }
  int64_t tile_bytes() const { return int64_t{tile_elements()} * (kVectorBytes / axis.lanes); }
  /// The tiles that shared memory holds, when the kernel's pipeline has so many stages.
  int slots(int stages) const { return is_copied ? stages : 2; }

  int side;
  int depth;
  bool is_read_by_lines;    ///< Whether global memory is contiguous along the depth.
  bool is_stored_by_lines;  ///< The same, for shared memory.
  VectorAxis axis;
  Formula vector;  ///< The operand, split by the axis.
  /// Whether each vector is 16 bytes of memory, or zeros. Then it is copied asynchronously, several tiles ahead of its
  /// use. Any other operand is computed in registers, one tile ahead.
  bool is_copied;
};

/// The tiles take turns in a ring of slots. Past the end of the depth a tile holds zeros. What it holds past the last
/// line reaches no result.
class OperandTiles {
 public:
  /// The operand has `lines`, and the tiles start at `first_line`.
  OperandTiles(const Scope& scope, const Kernel& kernel, const Formula& formula, const Dim& lines, int side,
               Val first_line);

  int64_t shared_bytes() const { return layout_.tile_bytes() * slots_; }
  void place_at(Ptr shared) { shared_ = shared.as(k_.staged); }

  /// Whether the code for vectors may run. It is true if there is none, since the sizes rule vectors out.
  Val is_aligned() const { return is_aligned_; }
  /// The same tiles, loaded element by element.
  OperandTiles unaligned() const;

  struct Tile {
    Val depth;   ///< Where it starts.
    Val exists;  ///< A tile past the end is still loaded, with any values. That saves a branch in each round.
    Ptr slot;
  };
  /// The one with this number along the depth, of those below `end`.
  Tile tile(Val number, Val end) const;
  /// How many rounds before its use a tile is loaded.
  int lead() const { return slots_ - 1; }

  /// Starts to load this thread's part of the tile. The block can compute meanwhile.
  Vals fetch(const Tile& tile) const;
  /// Writes to shared memory what fetch() has not copied there.
  void stage(const Tile& tile, const Vals& fetched) const;

  /// For sums by multiply-adds: `count` neighbouring lines at one depth of the tile.
  Val read(const Tile& tile, Val line, Val depth, int count) const;
  /// For tensor cores: four matrices of 8 by 8, from a warp's `lines`, which are 8 or 16. They go first along the
  /// lines, and then along the depth.
  std::array<Val, 4> read_matrices(const Tile& tile, Val line, int depth, int lines) const;

 private:
  /// A position in a tile.
  struct Element {
    Val line;
    Val depth;
  };

  /// Where the thread's vector number `trip` starts, if vectors have so many lanes.
  Element start_of(Val trip, int lanes) const;
  Scope scope_at(Scope scope, const Tile& tile, const Element& at, int lanes) const;
  Val evaluate(const Scope& scope, const Formula& formula, const Tile& tile, const Element& at, int lanes) const;
  Val is_within_depth(const Tile& tile, const Element& at) const;
  void copy(const Tile& tile, const Element& at) const;
  void write(const Tile& tile, const Element& at, Val vector) const;
  Ptr address(const Tile& tile, const Element& at) const;
  int trips(int lanes) const { return layout_.side * layout_.depth / (lanes * MatMulKernel::kThreads); }

  Scope scope_;
  const MatMulKernel& k_;
  const Formula& formula_;
  Dim lines_;
  Val first_line_;
  OperandLayout layout_;
  int slots_;
  Alignment alignment_;
  Val is_aligned_;
  bool has_vectors_;
  Ptr shared_;
};

}  // namespace fusee::cuda
