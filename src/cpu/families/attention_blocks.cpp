#include "cpu/families/attention_blocks.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "codegen/loops.h"
#include "cpu/tile/packing.h"
#include "shape/integer.h"

namespace fusee::cpu {
namespace {

/// The position in a [B, tokens, heads, width] whose heads may each serve a group of the queries' heads.
Dim position_in(const Shape& shape, const Shape& queries, Variable token) {
  const std::vector<Dim> split = unflatten(Dim::index(kBatch, queries[0] * queries[2]), Shape{queries[0], queries[2]});
  const Dim head =
      queries[2] == shape[2] ? split[1] : Dim::within(floor_div(split[1], floor_div(queries[2], shape[2])), shape[2]);
  return flatten(std::vector{split[0], Dim::index(token, shape[1]), head, Dim::index(kColumn, shape[3])}, shape);
}

ProductShape shape_of_scores(const AttentionOperands& x, int64_t most_panels) {
  return {x.dtype, x.batches, x.keys.is_constant() ? min(x.keys, kKeyBlock) : kKeyBlock,
          x.queries.is_constant() ? min(x.queries, most_panels * x.lanes()) : most_panels * x.lanes()};
}

ProductShape shape_of_sums(const AttentionOperands& x) { return {x.dtype, x.batches, x.lanes(), x.value_width}; }

bool differs_by_query(const Formula& term) { return (term.dependencies()[term.result] >> kRow & 1) != 0; }

}  // namespace

Dim position_in_heads(const KernelRequest& request, const Dim& tokens, Variable token, const Dim& width) {
  const Shape& queries = request.operand_type(0).shape;
  return position_in({queries[0], tokens, queries[2], width}, queries, token);
}

AttentionOperands AttentionOperands::of(const KernelRequest& request, double scale, bool causal,
                                        std::optional<size_t> mask, bool has_dropout) {
  const Shape& q = request.operand_type(0).shape;
  const auto matrix = [&](size_t operand) {
    return locate_matrix(request, operand, position_in(request.operand_type(operand).shape, q, kDepth));
  };
  AttentionOperands x{.dtype = request.node().type.dtype,
                      .scale = scale,
                      .causal = causal,
                      .batches = q[0] * q[2],
                      .queries = q[1],
                      .keys = request.operand_type(1).shape[1],
                      .depth = q[3],
                      .value_width = request.operand_type(2).shape[3],
                      .query = matrix(0),
                      .key = matrix(1),
                      .value = matrix(2)};
  const Dim row = Dim::index(kBatch, x.batches) * x.queries + Dim::index(kRow, x.queries);
  const Dim score = row * x.keys + Dim::index(kColumn, x.keys);
  if (mask) x.mask = request.compute_operand(*mask, score);
  if (has_dropout) x.dropout = request.compute_operand(request.node().operands.size() - 1, score);
  return x;
}

void AttentionOperands::count(TrafficCounter& counter, const Dim& products) const {
  const double heads = counter.size(batches);
  const double rows = counter.size(queries);
  const double columns = counter.size(keys);
  const double diagonal = causal ? std::min(rows, columns) : 0;
  const double visible = diagonal * (diagonal + 1) / 2 + (rows - diagonal) * columns;
  const double softmax = 4 + info(ScalarOp::kExp).cost;
  counter.flops += heads * visible * (2 * counter.size(products) + softmax);
  counter.touch(query.start, heads * rows * counter.size(depth));
  counter.touch(key.start, heads * columns * counter.size(depth));
  counter.touch(value.start, heads * columns * counter.size(value_width));
  if (mask) counter.count(*mask, heads * visible);
  if (dropout) counter.count(*dropout, heads * visible);
}

AttentionTiles AttentionTiles::usual(const AttentionOperands& x, const CostModel& costs) {
  // Two panels of queries keep the scores in the first-level cache, and waste little under a causal mask.
  return {usual_tiles(shape_of_scores(x, 2), costs)[0], usual_tiles(shape_of_sums(x), costs)[0]};
}

std::vector<AttentionTiles> AttentionTiles::others(const AttentionOperands& x, const CostModel& costs) const {
  std::vector<AttentionTiles> found;
  for (const Tile& tile : rank_tiles(shape_of_scores(x, 4), costs)) found.push_back({tile, sums});
  for (const Tile& tile : rank_tiles(shape_of_sums(x), costs)) found.push_back({scores, tile});
  return found;
}

void AttentionTiles::visit_config(const ConfigVisitor& visitor) {
  visitor("scores=", scores.rows);
  visitor("x", scores.panels);
  visitor(" ragged=", scores.ragged);
  visitor(" sums=", sums.rows);
  visitor("x", sums.panels);
  visitor(" ragged=", sums.ragged);
}

bool AttentionTiles::is_valid(DType dtype) const {
  const int lanes = panel_width(dtype);
  return scores.is_valid() && sums.is_valid() && sums.ragged <= 1 &&
         ceil_quotient(lanes, sums.rows) * (sums.rows - sums.ragged) <= lanes;
}

void AttentionBlocks::transpose(const Tokens& tokens, Ptr target) const {
  Scope scope = scope_;
  const Val width = scope(tokens.width);
  const Ptr start = scope.address(tokens.matrix.start);
  e_.loop(0, tokens.count, lanes_, [&](Val token) {
    Scope inner = scope;
    const Slab slab{start, tokens.matrix.column_stride, tokens.matrix.depth_stride,
                    width, tokens.first + token,        x_.queries};
    pack_panels(inner, slab, 1, target + token * width, e_.index(0));
  });
}

void AttentionBlocks::pack_rows(const Tokens& tokens, Ptr target, int64_t panel_elements) const {
  Scope scope = scope_;
  const Matrix& matrix = tokens.matrix;
  const Ptr start = scope.address(matrix.start) + tokens.first * scope(matrix.depth_stride);
  if (matrix.column_stride == 1 && tokens.width.is_constant() && mod(tokens.width, lanes_) == 0) {
    // The hardware prefetcher follows a token's lines, and not those of one panel.
    const Val stride = scope(matrix.depth_stride);
    const Val panels = scope(floor_div(tokens.width, lanes_));
    return e_.loop(0, tokens.count, 1, [&](Val token) {
      e_.loop(0, panels, 1, [&](Val panel) {
        store(target + token * lanes_ + panel * panel_elements, load(start + token * stride + panel * lanes_, lanes_));
      });
    });
  }
  // Only a constant width gets a narrower last tile.
  const Dim columns = tokens.width.is_constant() ? tokens.width : sums_stride(tokens.width, tiles_.sums, x_.dtype);
  e_.loop(0, scope(ceil_div(columns, lanes_)), 1, [&](Val panel) {
    Scope inner = scope;
    const Slab slab{start, matrix.depth_stride, matrix.column_stride, tokens.count, panel * lanes_, tokens.width};
    pack_panels(inner, slab, 1, target + panel * panel_elements, e_.index(0));
  });
}

void AttentionBlocks::compute_scores(const Tokens& keys, Ptr transposed, Val queries, Ptr target,
                                     int64_t target_stride) const {
  const Tile& wide = tiles_.scores;
  const auto whole_tile = [&] {
    compute_scores(keys, wide, transposed, target, target_stride);
    return Vals();
  };
  const auto by_panels = [&] {
    Scope scope = scope_;
    const Val width = scope(keys.width);
    e_.loop(0, queries, lanes_, [&](Val query) {
      compute_scores(keys, {wide.rows, 1, wide.unroll}, transposed + query * width, target + query, target_stride);
    });
    return Vals();
  };
  if (mod(ceil_div(x_.queries, lanes_), wide.panels) == 0) {
    whole_tile();
  } else {
    e_.branch(queries > (wide.panels - 1) * lanes_, whole_tile, by_panels);
  }
}

void AttentionBlocks::compute_scores(const Tokens& keys, const Tile& tile, Ptr transposed, Ptr target,
                                     int64_t target_stride) const {
  Scope scope = scope_;
  const Val key_stride = scope(keys.matrix.depth_stride);
  const Ptr start = scope.address(keys.matrix.start) + keys.first * key_stride;
  Run common{.row_stride = scope(keys.matrix.column_stride),
             .panel_stride = e_.index(lanes_),
             .depth = scope(keys.width),
             .unrolls_evenly = mod(keys.width, tile.unroll) == 0};
  for (int p = 0; p < tile.panels; ++p) common.panels.push_back(transposed + common.depth * (p * lanes_));
  const auto runs_of = [&](const TileRows& rows) {
    Run run = common;
    for (int r = 0; r < rows.height; ++r) run.rows.push_back(start + min(rows.first + r, keys.count - 1) * key_stride);
    return [run](Val /*tap*/) { return run; };
  };
  multiply_tiles({.tile = tile,
                  .rows = keys.count,
                  .runs_of = runs_of,
                  .sums_at = [&](Val key) { return target + key * target_stride; },
                  .sums_stride = e_.index(target_stride)});
}

void AttentionBlocks::add_up(const WeightedSum& sum) const {
  Scope scope = scope_;
  const int panels = tiles_.sums.panels;
  const Dim all = ceil_div(sum.width, lanes_);
  const int spare = all.is_constant() ? static_cast<int>(all.constant() % panels) : 0;
  const Val end = scope(all - spare);
  if (known(end) != 0) e_.loop(0, end, panels, [&](Val first) { add_up(sum, first, panels); });
  if (spare > 0) add_up(sum, end, spare);
}

void AttentionBlocks::add_up(const WeightedSum& sum, Val first_panel, int panels) const {
  Scope scope = scope_;
  Tile tile = tiles_.sums;
  tile.panels = panels;
  const Val target_stride = scope(sums_stride(sum.width, tiles_.sums, x_.dtype));
  const auto runs_of = [&](const TileRows& rows) {
    Run run{.row_stride = e_.index(sum.step_stride),
            .panel_stride = e_.index(lanes_),
            .depth = sum.steps,
            .unrolls_evenly = sum.unrolls_evenly};
    for (int p = 0; sum.prefetch && p < panels; ++p) sum.prefetch(rows, (first_panel + p) * lanes_);
    const Ptr first = sum.weights + rows.first * sum.row_stride;
    for (int r = 0; r < rows.height; ++r) run.rows.push_back(first + r * sum.row_stride);
    const Ptr panel = sum.panels + first_panel * sum.panel_elements;
    for (int p = 0; p < panels; ++p) run.panels.push_back(panel + p * sum.panel_elements);
    return [run](Val /*tap*/) { return run; };
  };
  multiply_tiles({.tile = tile,
                  .rows = sum.rows,
                  .runs_of = runs_of,
                  .sums_at = [&](Val row) { return sum.target + (row * target_stride + first_panel * lanes_); },
                  .sums_stride = target_stride,
                  .finish =
                      [&](Accumulators& sums, const TileRows& /*rows*/) {
                        sums.add_stored(sum.onto_earlier);
                        sums.store();
                      }});
}

std::function<Val(Val)> AttentionBlocks::in_lanes(const Formula& term, Val first_query, Val queries, Val first_key,
                                                  Val keys, Ptr scratch) const {
  const int64_t stride = kKeyBlock + lanes_;
  const codegen::Evaluator outer(scope_, term);
  e_.loop(0, differs_by_query(term) ? queries : e_.index(1), 1,
          [&](Val query) { compute_row(outer, first_query + query, first_key, keys, scratch + query * stride); });
  if (!differs_by_query(term)) return [scratch, lanes = lanes_](Val key) { return splat(load(scratch + key), lanes); };
  Scope scope = scope_;
  const Ptr transposed = scratch + stride * lanes_;
  pack_panels(scope, {scratch, 1, stride, keys, e_.index(0), lanes_}, 1, transposed, e_.index(0));
  return [transposed, lanes = lanes_](Val key) { return load(transposed + key * lanes, lanes); };
}

void AttentionBlocks::compute_row(const codegen::Evaluator& term, Val query, Val first_key, Val keys,
                                  Ptr target) const {
  codegen::Evaluator row = term.with(kRow, query);
  codegen::for_each_vector(row.scope(), {first_key, first_key + keys, x_.keys}, lanes_, [&](const Lanes& lanes) {
    store(target + (lanes.first - first_key), splat(row.with(lanes).result(), lanes.count));
  });
}

bool AttentionBlocks::may_skip() const {
  const auto is_dense = [](const Matrix* matrix) { return matrix->column_stride == 1; };
  return x_.mask && !x_.causal && !provably_le(x_.keys, kKeyBlock) && std::abs(x_.scale) <= 0x1p10 &&
         std::ranges::all_of(std::array{&x_.query, &x_.key, &x_.value}, is_dense);
}

Val AttentionBlocks::hides(Val first_query, Val queries, Val first_key, Val keys, Ptr scratch) const {
  const codegen::Evaluator mask(scope_, *x_.mask);  // NOLINT(bugprone-unchecked-optional-access): see may_skip().
  const Val no = e_.constant(DType::kBool, int64_t{0});
  const auto hides_row = [&](Val query) {
    compute_row(mask, query, first_key, keys, scratch);
    return e_.fold(0, keys, lanes_, {~no}, [&](Val key, const Vals& so_far) {
      const Val shown = not_equal(load(scratch + key, lanes_), -std::numeric_limits<double>::infinity());
      return Vals{so_far[0] & ~any(shown & e_.first_lanes(min(keys - key, lanes_), lanes_))};
    });
  };
  // The last query usually sees the most.
  return e_.fold(0, differs_by_query(*x_.mask) ? queries : e_.index(1), 1, {~no}, [&](Val i, const Vals& so_far) {
    return e_.branch(so_far[0], [&] { return hides_row(first_query + queries - 1 - i); }, [&] { return Vals{no}; });
  })[0];
}

Val AttentionBlocks::are_moderate(const Tokens& tokens) const {
  Scope scope = scope_;
  const Val stride = scope(tokens.matrix.depth_stride);
  const Val width = scope(tokens.width);
  const Ptr start = scope.address(tokens.matrix.start) + tokens.first * stride;
  const Val zeros = e_.constant(x_.dtype, 0.0, lanes_);
  const Vals squares = e_.fold(0, tokens.count, 1, {zeros}, [&](Val token, const Vals& before) {
    const Vals own = e_.fold(0, width, lanes_, {zeros}, [&](Val i, const Vals& so_far) {
      const Val exist = mod(tokens.width, lanes_) == 0 ? Val() : e_.first_lanes(min(width - i, lanes_), lanes_);
      const Val elements = load(start + (token * stride + i), lanes_, exist);
      return Vals{fma(elements, elements, so_far[0])};
    });
    return Vals{before[0] + own[0]};
  });
  return ~any(~(squares[0] < 0x1p100));
}

Val AttentionBlocks::sees(Val first_query, Val key) const {
  const DType dtype = x_.dtype == DType::kF32 ? DType::kI32 : DType::kI64;
  return e_.lane_numbers(dtype, lanes_) >= convert(max(key - first_query, 0), dtype);
}

}  // namespace fusee::cpu
