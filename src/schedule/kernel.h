#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "graph/op.h"
#include "plan/target.h"
#include "schedule/formula.h"

// What code generation is given. A config changes a kernel's speed, and never a bit of its results.
namespace fusee {

/// In place of a buffer: what one part of a kernel hands the next, some rows at a time.
inline constexpr int kHandedOn = -2;

/// Element `position` of `buffer`.
struct Access {
  int buffer = -1;
  Dim position;
};

/// Computes `value` and stores it.
struct Store {
  Formula value;
  Access target;
};

/// One pass over the columns of a row.
struct Stage {
  enum class Kind : uint8_t {
    kMap,     ///< Stores each column.
    kReduce,  ///< Combines the columns, and stores that one value.
    kScan,    ///< In each column, stores the running result along kDepth.
  };

  Kind kind = Kind::kMap;
  ReduceKind reduction = ReduceKind::kSum;
  Dim columns;
  Dim depth = 1;
  Store store;
};

/// For each row, runs the stages in order. A later stage reads only what earlier ones wrote for the same row.
struct LoopKernel {
  struct Config {
    int vectors = 1;           ///< Registers' worth of columns in one iteration of a map or scan.
    int64_t column_block = 0;  ///< Columns in a task, a multiple of any vector; 0 for whole rows.
    bool prefetch = false;     ///< Whether a row fetches the next one's streams (row_streams.h).
  };

  Dim rows;
  std::vector<Stage> stages;
  Config config;

  Dim column_blocks() const { return config.column_block == 0 ? 1 : ceil_div(stages[0].columns, config.column_block); }
  /// Whether a row may be cut into several tasks.
  bool has_free_columns() const { return stages.size() == 1 && stages[0].kind != Stage::Kind::kReduce; }
};

/// Accumulators that stay in registers: `rows` by `panels` cache lines.
struct Tile {
  int rows = 1;
  int panels = 1;
  int unroll = 1;
  /// Whether some tiles are one row shorter, so that none is padded. It doubles the inner loop's code.
  bool ragged = false;
};

/// The right side of a contraction: element (tap, depth, column) is at start + the dot product with the strides.
struct Matrix {
  Access start;
  Dim tap_stride;
  Dim depth_stride;
  Dim column_stride;
};

/// For each batch, row and column: the sum over taps, and within each over depth, of left * right. Then the epilogue.
/// It serves matmul, with one tap, and convolution, where a row is a pixel and a batch is a group.
struct MatMulKernel {
  struct Config {
    Tile tile;
    int64_t row_block = 1;     ///< Rows in a task.
    int64_t column_block = 1;  ///< Columns in a task, in whole tiles.
    int64_t depth_block = 0;   ///< 0 for all of it, which is the only choice with several taps.
    bool rows_first = false;   ///< Whether neighbouring tasks share their columns, or else their rows.
    bool prefetch = false;     ///< Whether a tile fetches the part of the right side that comes next.
  };
  struct Bound {
    Dim position;
    Dim extent;
  };

  DType dtype = DType::kF32;  ///< Of the sums. i32 is for pairs or bytes (op::MatMul).
  /// The operands' elements in each step of depth. Positions and strides count elements, and `depth` counts steps.
  /// With several, the left side's are neighbours, and there is one tap.
  int step_elements = 1;
  Dim batches;
  Dim rows;
  Dim columns;
  int64_t taps = 1;
  Dim depth;
  Access left;  ///< At depth 0, in kBatch, kRow and kTap.
  Dim left_stride;
  std::vector<Bound> left_bounds;  ///< Outside any of these, the left side is zeros.
  bool skips_padding = false;      ///< Whether those zeros are left out of the sums.
  Matrix right;
  bool packed = false;  ///< The right side is in panels (op::panel_width), and its strides are unused.
  Store epilogue;
  Config config;

  int64_t tile_columns() const { return int64_t{config.tile.panels} * op::panel_width(dtype); }
  Dim row_blocks() const { return ceil_div(rows, config.row_block); }
  Dim column_blocks() const { return ceil_div(columns, config.column_block); }
  /// Whether there are so few rows that the time goes into reading the right side.
  bool has_few_rows() const { return provably_le(rows, 2); }
  /// Whether the depth may be above op::kLongestSum. A call in which it is adds the sums of its pieces in f64.
  bool may_sum_in_pieces() const;
  /// Whether the left side is transposed. A tile would use little of each cache line, so a task copies it, tile by
  /// tile.
  bool packs_left() const;
  /// The elements from one such tile to the next.
  Dim left_tile_stride() const;
  /// Whether a task copies narrow operands to steps of twice the width, which it does for want of dot products.
  /// For few rows it widens them in registers.
  bool widens(const Target& target) const;
  /// Whether the copy of the left side holds all the depth, and so serves the next task too if that has the same rows.
  bool keeps_left_copy() const;
  /// The steps in one block of that copy, before they are widened.
  Dim left_copy_steps() const;

  /// A task's scratch, in bytes from its start.
  struct Scratch {
    Dim sums;          ///< [padded_rows, sums_stride]
    Dim row_pointers;  ///< [taps, padded_rows]
    Dim left_tiles;
    Dim panels;
    Dim left_copy;
    Dim wide_panels;
    Dim zeros;
    Dim totals;  ///< Like `sums`, in f64, for the pieces of a long sum.
    Dim end;
  };
  Scratch scratch() const;
  int64_t padded_rows() const;
  int64_t sums_stride() const;
};

/// One spatial axis of a convolution.
struct ConvAxis {
  op::WindowAxis window;
  Dim input;
  Dim output;
};

/// A convolution by Winograd's method, over a dense, channels-last input. For each point of the transform it is a
/// matmul, in which a row is a patch. An epilogue's row is a pixel.
struct WinogradKernel {
  struct Config {
    Tile tile;
    int64_t row_block = 1;     ///< Patches in a task.
    int64_t column_block = 1;  ///< Columns in a task, in whole tiles.
  };

  DType dtype = DType::kF32;
  int side = 2;  ///< Of a patch.
  Dim images;
  ConvAxis vertical;
  ConvAxis horizontal;
  Dim depth;    ///< The input's channels.
  Dim columns;  ///< The output's.
  bool skips_padding = false;
  int input = -1;
  int weights = -1;
  std::optional<int> taps;  ///< The weights before their transform, for the patches that are summed directly.
  Store epilogue;
  Config config;

  /// The points of both axes together.
  int64_t planes() const;
  Dim rows() const { return images * ceil_div(vertical.output, side) * ceil_div(horizontal.output, side); }
  int64_t tile_columns() const { return int64_t{config.tile.panels} * op::panel_width(dtype); }
  Dim row_blocks() const { return ceil_div(rows(), config.row_block); }
  Dim column_blocks() const { return ceil_div(columns, config.column_block); }

  /// [planes, rows, elements] in a task's scratch, from byte `start`. The strides are in elements.
  struct Planes {
    Dim start;
    Dim row_stride;
    Dim plane_stride;
  };
  struct Scratch {
    Planes inputs;
    Planes sums;
    Dim zeros;
    Dim end;
  };
  Scratch scratch() const;
};

/// A convolution with one filter for each channel, over dense, channels-last operands. An epilogue's row is a pixel.
struct DepthwiseKernel {
  struct Config {
    int pixels = 1;             ///< Neighbours in a row whose sums stay in registers.
    int64_t channel_block = 1;  ///< Channels in a task, in whole vectors.
  };

  DType dtype = DType::kF32;
  Dim images;
  ConvAxis vertical;
  ConvAxis horizontal;
  int64_t channels = 1;
  bool skips_padding = false;
  int input = -1;
  int weights = -1;
  Store epilogue;
  Config config;

  Dim channel_blocks() const { return ceil_div(channels, config.channel_block); }
  int64_t scratch_bytes() const { return config.pixels * config.channel_block * size_of(dtype); }
};

/// A depthwise convolution with the product that gives its input, the one that takes its output, or both. A task is one
/// row of the depthwise output. What lies between the parts is kHandedOn, and stays in the thread's cache.
struct ChainKernel {
  std::optional<MatMulKernel> before;  ///< Its rows are the input's pixels.
  DepthwiseKernel depthwise;
  std::optional<MatMulKernel> after;  ///< Its rows are the output's.

  using Part = std::optional<MatMulKernel> ChainKernel::*;
  /// `before` or `after` as a task runs it: for one row of an image.
  MatMulKernel one_row_of(Part part) const;

  /// The parts share what comes before these.
  struct Scratch {
    Dim ring;         ///< The input's rows under the window. Row y is in place y modulo their number.
    Dim ring_stride;  ///< In elements.
    Dim row;
    Dim end;
  };
  Scratch scratch() const;
};

/// op::Attention, by blocks of keys with a running softmax. kBatch counts batches times heads.
struct AttentionKernel {
  /// These two fix the order of sums and which masked keys are skipped, so they are not part of the config.
  static constexpr int64_t kKeyBlock = 512;
  static constexpr int64_t kCausalBlock = 64;

  struct Config {
    Tile tile;
    int64_t query_block = 1;  ///< Queries in a task. Under a causal mask it divides kCausalBlock.
  };

  DType dtype = DType::kF32;
  op::Attention attributes;
  Dim batches;
  Dim queries;
  Dim keys;
  Dim depth;  ///< Of a query or key.
  Dim value_width;
  Access query;  ///< At depth 0, in kBatch and kRow.
  Dim query_stride;
  Matrix key;                   ///< Its columns are the keys.
  Matrix value;                 ///< Its depth is the keys.
  std::optional<Formula> mask;  ///< In kBatch, kRow (the query) and kColumn (the key).
  Store result;
  Config config;

  int64_t tile_columns() const { return int64_t{config.tile.panels} * op::panel_width(dtype); }
  Dim query_blocks() const { return ceil_div(queries, config.query_block); }

  struct Scratch {
    Dim scores;  ///< [padded_rows, scores_stride]
    Dim sums;    ///< [padded_rows, sums_stride]
    Dim maxima;
    Dim totals;
    Dim panels;
    Dim end;
  };
  Scratch scratch() const;
  int64_t padded_rows() const;
  int64_t scores_stride() const;
  Dim sums_stride() const { return round_up(value_width, tile_columns()); }
};

/// op::Scatter, on dense operands. A task is one of the `outer` planes, whose updates it makes in order.
/// The base and the target may be the same memory.
struct ScatterKernel {
  struct Config {};

  op::Scatter attributes;
  Dim outer;
  Dim length;
  Dim count;
  Dim inner;
  bool index_has_columns = false;
  int base = -1;
  int index = -1;
  int updates = -1;
  int target = -1;
  Config config;
};

/// op::Sort, on a dense operand. A task is a merge sort of one row's positions.
struct SortKernel {
  struct Config {};

  op::Sort attributes;
  Dim rows;
  Dim length;
  int source = -1;
  int target = -1;
  Config config;
};

/// How a kernel's tasks go to the threads. It is part of the config, but not of the code.
enum class Split : uint8_t {
  kAuto,    ///< By the cost model's count of its work.
  kSerial,  ///< All on one thread, up to about twice the hinted sizes.
  kFine,    ///< As if it had four times the work.
};

struct Kernel {
  struct Buffer {
    DType dtype;
    /// Set for one row that lives in the thread's scratch, this many bytes in. These come after all the others.
    std::optional<Dim> scratch_offset;
  };

  std::variant<LoopKernel, MatMulKernel, WinogradKernel, DepthwiseKernel, ChainKernel, AttentionKernel, ScatterKernel,
               SortKernel>
      body;
  std::vector<Buffer> buffers;
  Dim row_bytes;  ///< The total of the buffers in scratch.
  Split split = Split::kAuto;

  Dim tasks() const;
  Dim scratch_bytes() const;
  /// "map", "reduce", "scan", "matmul", "conv", "winograd", "depthwise", "chain", "attention", "scatter" or "sort".
  std::string_view family() const;

  /// Calls `visit` on every mention of a buffer, with its position where it has one.
  void for_each_buffer(const std::function<void(int& buffer, Dim* position)>& visit);
  void for_each_formula(const std::function<void(const Formula&)>& visit) const;
};

/// For people, and as the kernel's identity: equal text means equal code.
std::string to_string(const Kernel& kernel);

}  // namespace fusee
