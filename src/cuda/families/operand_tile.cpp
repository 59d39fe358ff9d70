#include "cuda/families/operand_tile.h"

#include <algorithm>
#include <optional>

#include "graph/scalar.h"

namespace fusee::cuda {
namespace {

using codegen::both;
using codegen::Evaluator;

bool is_contiguous_across_lines(const Formula& formula) {
  const auto load = std::ranges::find(formula.exprs, Expr::Kind::kLoad, &Expr::kind);
  return load != formula.exprs.end() && starts_contiguously(load->position, kRow) &&
         !starts_contiguously(load->position, kDepth);
}

/// A formula whose value is a load where all the conditions hold, and else zero, as that of a padded tensor is.
struct PaddedLoad {
  ExprId load;
  std::vector<ExprId> conditions;
};

bool is_zero_bits(const Expr& expr) { return expr.kind == Expr::Kind::kLiteral && bits_of(expr.literal) == 0; }

/// For a formula that is split into vectors. The conditions are the same in all lanes, and read no memory.
std::optional<PaddedLoad> as_padded_load(const Formula& formula) {
  const std::vector<uint64_t> dependencies = formula.dependencies();
  PaddedLoad found{formula.result, {}};
  for (;;) {
    const Expr& expr = formula.exprs[found.load];
    if (expr.kind != Expr::Kind::kApply || expr.op != ScalarOp::kSelect) break;
    if (!is_zero_bits(formula.exprs[expr.operands[2]]) || (dependencies[expr.operands[0]] >> kColumn & 1) != 0)
      return std::nullopt;
    found.conditions.push_back(expr.operands[0]);
    found.load = expr.operands[1];
  }
  const Expr& load = formula.exprs[found.load];
  const bool is_plain = load.kind == Expr::Kind::kLoad && load.position.indices() >> kFirstLocal == 0 &&
                        std::ranges::count(formula.exprs, Expr::Kind::kLoad, &Expr::kind) == 1;
  return is_plain ? std::optional(found) : std::nullopt;
}

bool can_be_copied(const VectorAxis& axis, const Formula& vector, DType staged) {
  const std::optional<PaddedLoad> found = as_padded_load(vector);
  if (!found || vector.dtype() != staged) return false;
  Alignment alignment;
  alignment.add(axis, vector);
  return alignment.is_aligned(vector.exprs[found->load].buffer);
}

}  // namespace

OperandLayout::OperandLayout(const MatMulKernel& k, const Formula& formula, const Dim& lines, int side)
    : side(side),
      depth(k.tile_depth),
      is_read_by_lines(!is_contiguous_across_lines(formula)),
      is_stored_by_lines(is_read_by_lines && is_half(k.staged)),
      axis{is_read_by_lines ? kDepth : kRow, is_read_by_lines ? k.depth : lines, kVectorBytes / size_of(k.staged)},
      vector(axis.split(formula)),
      is_copied(is_read_by_lines == is_stored_by_lines && can_be_copied(axis, vector, k.staged)) {}

OperandTiles::OperandTiles(const Scope& scope, const Kernel& kernel, const Formula& formula, const Dim& lines, int side,
                           Val first_line)
    : scope_(scope),
      k_(static_cast<const MatMulKernel&>(kernel.body())),
      formula_(formula),
      lines_(lines),
      first_line_(first_line),
      layout_(k_, formula, lines, side),
      slots_(layout_.slots(k_.stages())) {
  alignment_.add(layout_.axis, layout_.vector);
  is_aligned_ = alignment_.holds(scope_, kernel);
  has_vectors_ = known(is_aligned_) != 0;
  if (!has_vectors_) is_aligned_ = ~is_aligned_;
}

OperandTiles OperandTiles::unaligned() const {
  OperandTiles scalar = *this;
  scalar.has_vectors_ = false;
  return scalar;
}

OperandTiles::Tile OperandTiles::tile(Val number, Val end) const {
  const Val short_number = convert(number, DType::kU32);
  const Val slot = convert(short_number % slots_ * layout_.tile_elements(), DType::kI64);
  const Val exists = short_number < convert(end, DType::kU32);
  return {convert(select(exists, short_number, 0), DType::kI64) * layout_.depth, exists, shared_ + slot};
}

Ptr OperandTiles::address(const Tile& tile, const Element& at) const {
  const int stride = layout_.stride();
  Ptr start = tile.slot + (layout_.is_stored_by_lines ? at.line * stride + at.depth : at.depth * stride + at.line);
  start.is_aligned = true;
  return start;
}

OperandTiles::Element OperandTiles::start_of(Val trip, int lanes) const {
  // Threads that transpose take short runs of many lines, which spreads their writes over the banks.
  const int depth_run = layout_.is_stored_by_lines ? layout_.depth : k_.step_depth();
  const int run = layout_.is_read_by_lines ? depth_run : layout_.side;
  const Val first = thread_index(*trip.emitter) * lanes;
  const Val across = (first >> log2_of(run)) + (trip * (MatMulKernel::kThreads * lanes) >> log2_of(run));
  const Val along = first & (run - 1);
  if (!layout_.is_read_by_lines) return {along, across};
  if (run == layout_.depth) return {across, along};
  return {across & (layout_.side - 1), along + (across >> log2_of(layout_.side)) * run};
}

Val OperandTiles::is_within_depth(const Tile& tile, const Element& at) const {
  return mod(k_.depth, layout_.depth) == 0 ? Val() : tile.depth + at.depth < Scope(scope_)(k_.depth);
}

Scope OperandTiles::scope_at(Scope scope, const Tile& tile, const Element& at, int lanes) const {
  const auto clamped = [&](Val index, const Dim& extent, int tile_extent) {
    return mod(extent, tile_extent) == 0 ? index : min(index, scope(extent - 1));
  };
  const Val line = clamped(first_line_ + at.line, lines_, layout_.side);
  const Val step = clamped(tile.depth + at.depth, k_.depth, layout_.depth);
  scope.bind(layout_.is_read_by_lines ? kRow : kDepth, layout_.is_read_by_lines ? line : step);
  scope.bind(kVector, (layout_.is_read_by_lines ? step : line) >> log2_of(lanes));
  return scope;
}

Val OperandTiles::evaluate(const Scope& outer, const Formula& formula, const Tile& tile, const Element& at,
                           int lanes) const {
  Scope scope = scope_at(outer, tile, at, lanes);
  scope.bind(all_lanes(scope.emitter(), lanes));
  return splat(convert(Evaluator(scope, formula).result(), k_.staged), lanes);
}

void OperandTiles::copy(const Tile& tile, const Element& at) const {
  const PaddedLoad padded = as_padded_load(layout_.vector).value();
  const Expr& load = layout_.vector.exprs[padded.load];
  Scope scope = scope_at(scope_, tile, at, layout_.axis.lanes);
  Val is_read = both(tile.exists, is_within_depth(tile, at));
  // Many copies of the last line would queue up at one address of the second-level cache.
  if (mod(lines_, layout_.side) != 0) is_read = is_read & (first_line_ + at.line < scope(lines_));
  // While kColumn is unbound, the evaluator emits the conditions and not the load.
  const Evaluator uniform(scope, layout_.vector);
  for (const ExprId condition : padded.conditions) is_read = is_read & uniform.value_of(condition);
  const Val position = scope(substitute_index(load.position, kColumn, 0));
  const Val valid_position = padded.conditions.empty() ? position : select(is_read, position, 0);
  copy_async(address(tile, at), scope.buffer(load.buffer) + valid_position, is_read);
}

Vals OperandTiles::fetch(const Tile& tile) const {
  Emitter& e = scope_.emitter();
  const int lanes = layout_.axis.lanes;
  Vals vectors;
  for (int trip = 0; has_vectors_ && trip < trips(lanes); ++trip) {
    const Element at = start_of(e.index(trip), lanes);
    if (layout_.is_copied) {
      copy(tile, at);
    } else {
      vectors.push_back(evaluate(alignment_.assumed_in(scope_), layout_.vector, tile, at, lanes));
    }
  }
  return vectors;
}

void OperandTiles::write(const Tile& tile, const Element& at, Val vector) const {
  if (const Val is_within = is_within_depth(tile, at)) vector = select(is_within, vector, 0);
  if (layout_.is_read_by_lines == layout_.is_stored_by_lines) return store(address(tile, at), vector);
  for (int i = 0; i < vector.lanes; ++i) store(address(tile, {at.line, at.depth + i}), lane(vector, i));
}

void OperandTiles::stage(const Tile& tile, const Vals& fetched) const {
  Emitter& e = scope_.emitter();
  for (int trip = 0; trip < std::ssize(fetched); ++trip)
    write(tile, start_of(e.index(trip), layout_.axis.lanes), fetched[trip]);
  if (has_vectors_) return;
  e.when(tile.exists, [&] {
    // So many loads are under way at once.
    constexpr int kUnrolled = 4;
    const Formula scalar = VectorAxis{layout_.axis.variable, layout_.axis.extent, 1}.split(formula_);
    const int unrolled = std::min(kUnrolled, trips(1));
    e.loop(0, trips(1), unrolled, [&](Val first_trip) {
      std::vector<std::pair<Element, Val>> elements;
      for (int i = 0; i < unrolled; ++i) {
        const Element at = start_of(first_trip + i, 1);
        elements.emplace_back(at, evaluate(scope_, scalar, tile, at, 1));
      }
      for (const auto& [at, value] : elements) write(tile, at, value);
    });
  });
}

Val OperandTiles::read(const Tile& tile, Val line, Val depth, int count) const {
  return load(address(tile, {line, depth}), count);
}

std::array<Val, 4> OperandTiles::read_matrices(const Tile& tile, Val line, int depth, int lines) const {
  // Each thread gives the address of one row of one matrix.
  const Val thread = thread_index(*line.emitter);
  const Val row = thread & 7;
  const Element corner = lines == 8 ? Element{line, thread & 24} : Element{line + (thread & 8), (thread & 16) >> 1};
  const Element at = layout_.is_stored_by_lines ? Element{corner.line + row, corner.depth + depth}
                                                : Element{corner.line, corner.depth + row + depth};
  return load_matrices(address(tile, at), !layout_.is_stored_by_lines);
}

}  // namespace fusee::cuda
