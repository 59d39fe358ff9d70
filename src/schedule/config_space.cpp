#include <algorithm>

#include "schedule/config.h"
#include "schedule/row_streams.h"
#include "shape/integer.h"

namespace fusee {
namespace {

/// Collects changed copies of a kernel, but no invalid one and none twice.
class Variants {
 public:
  Variants(const Kernel& kernel, const CostModel& costs) : kernel_(kernel), costs_(costs) {}

  std::vector<Kernel> shortlist() && {
    std::visit([this](const auto& body) { this->add_shortlist(body); }, kernel_.body);
    return std::move(found_);
  }

  std::vector<Kernel> neighbours() && {
    std::visit([this](const auto& body) { this->add_neighbours(body); }, kernel_.body);
    add_splits();
    return std::move(found_);
  }

 private:
  void keep(Kernel variant) {
    std::string text = config_text(variant);
    if (!has_valid_config(variant) || std::ranges::find(seen_, text) != seen_.end()) return;
    seen_.push_back(std::move(text));
    found_.push_back(std::move(variant));
  }

  template <class Body>
  void add(const Body& /*tag*/, const std::type_identity_t<std::function<void(Body&)>>& change) {
    Kernel variant = kernel_;
    change(std::get<Body>(variant.body));
    keep(std::move(variant));
  }

  /// The sizes of a block when `extent` is cut into somewhat fewer, and somewhat more, even parts of whole `unit`s.
  /// A block of a symbolic extent only grows: a small hint must not make it too small for the calls that follow.
  std::vector<int64_t> resized(int64_t block, const Dim& extent, int64_t unit) const {
    const int64_t units = ceil_quotient(costs_.hinted(extent), unit);
    const int64_t parts = ceil_quotient(units, ceil_quotient(block, unit));
    std::vector<int64_t> sizes;
    for (const int64_t count : {parts / 2, parts * 2, parts * 2 / 3, parts * 3 / 2}) {
      if (count < 1 || count == parts) continue;
      const int64_t size = ceil_quotient(units, count) * unit;
      if (extent.is_constant() || size > block) sizes.push_back(size);
    }
    return sizes;
  }

  /// Small steps can go to one thread or to all. For large ones there is no question.
  void add_splits() {
    constexpr int64_t kLargeStep = 400'000;  // In cycles.
    if (costs_.threads() == 1 || costs_.hinted(costs_.work(kernel_)) > kLargeStep) return;
    for (const Split split : {Split::kAuto, Split::kFine, Split::kSerial}) {
      Kernel variant = kernel_;
      variant.split = split;
      keep(std::move(variant));
    }
  }

  void add_shortlist(const LoopKernel& k) {
    if (std::ranges::count(k.stages, Stage::Kind::kReduce, &Stage::kind) == std::ssize(k.stages)) return;
    if (!row_streams(kernel_).starts.empty()) add(k, [](LoopKernel& v) { v.config.prefetch = !v.config.prefetch; });
    for (const int vectors : {4, 2, 1}) add(k, [&](LoopKernel& v) { v.config.vectors = vectors; });
  }

  void add_neighbours(const LoopKernel& k) {
    add_shortlist(k);
    const Dim& columns = k.stages[0].columns;
    const int64_t block = k.config.column_block == 0 ? costs_.hinted(columns) : k.config.column_block;
    for (const int64_t size : {block * 4, round_up_to(ceil_quotient(block, 4), 64)}) {
      const bool whole_rows = provably_le(columns, size);
      add(k, [&](LoopKernel& v) { v.config.column_block = whole_rows ? 0 : round_up_to(size, 64); });
    }
  }

  /// None where the rows vary and the hint is small: a race at so few says little about the calls that follow.
  std::vector<Tile> other_tiles(const auto& k, const Dim& rows) const {
    if (costs_.hinted(rows) < costs_.planned(rows)) return {};
    return costs_.rank_tiles(k.dtype, rows, k.columns);
  }

  void add_shortlist(const MatMulKernel& k) {
    const auto reblocked = [&](const std::function<void(MatMulKernel::Config&)>& change, double cache_scale = 1) {
      add(k, [&](MatMulKernel& v) {
        change(v.config);
        costs_.choose_blocks(v, cache_scale);
      });
    };
    const std::vector<Tile> tiles = other_tiles(k, k.rows);
    const auto with_tile = [&](size_t rank) {
      if (rank < tiles.size()) reblocked([&](MatMulKernel::Config& c) { c.tile = tiles[rank]; });
    };
    with_tile(0);
    with_tile(1);
    for (const int64_t depth : depth_blocks(k)) reblocked([&](MatMulKernel::Config& c) { c.depth_block = depth; });
    reblocked([](MatMulKernel::Config&) {}, 2.5);
    with_tile(2);
    reblocked([](MatMulKernel::Config&) {}, 0.4);
  }

  std::vector<int64_t> depth_blocks(const MatMulKernel& k) const {
    const int64_t depth = costs_.hinted(k.depth);
    std::vector<int64_t> blocks;
    for (const int64_t size : resized(k.config.depth_block == 0 ? depth : k.config.depth_block, k.depth, 16)) {
      if (size >= 64) blocks.push_back(provably_le(k.depth, size) ? 0 : size);
    }
    blocks.resize(std::min<size_t>(blocks.size(), 2));
    return blocks;
  }

  void add_neighbours(const MatMulKernel& k) {
    add(k, [](MatMulKernel& v) { v.config.prefetch = !v.config.prefetch; });
    if (k.row_blocks() != 1 && k.column_blocks() != 1) {
      add(k, [](MatMulKernel& v) { v.config.rows_first = !v.config.rows_first; });
    }
    add_blocks(k, k.rows);
    for (const int64_t size : depth_blocks(k)) add(k, [&](MatMulKernel& v) { v.config.depth_block = size; });
    add_tile_loops(k, k.rows);
    add_tiles(k, k.rows);
  }

  void add_shortlist(const WinogradKernel& k) {
    for (const double scale : {2.5, 0.4}) add(k, [&](WinogradKernel& v) { costs_.choose_blocks(v, scale); });
    add_tiles(k, k.rows());
  }

  void add_neighbours(const WinogradKernel& k) {
    add_blocks(k, k.rows());
    add_tile_loops(k, k.rows());
    add_tiles(k, k.rows());
  }

  template <class Product>
  void add_blocks(const Product& k, const Dim& rows) {
    for (const int64_t size : resized(k.config.row_block, rows, k.config.tile.rows)) {
      add(k, [&](Product& v) { v.config.row_block = size; });
    }
    for (const int64_t size : resized(k.config.column_block, k.columns, k.tile_columns())) {
      add(k, [&](Product& v) { v.config.column_block = size; });
    }
  }

  template <class Product>
  void add_tiles(const Product& k, const Dim& rows) {
    for (const Tile& tile : other_tiles(k, rows)) {
      add(k, [&](Product& v) {
        v.config.tile = tile;
        v.config.row_block = nearest_multiple(k.config.row_block, tile.rows, rows);
        v.config.column_block = nearest_multiple(k.config.column_block, v.tile_columns(), k.columns);
      });
    }
  }

  /// A multiple of `unit` that cuts `extent` into no more parts than `block` does.
  int64_t nearest_multiple(int64_t block, int64_t unit, const Dim& extent) const {
    if (!extent.is_constant()) return round_up_to(block, unit);
    return round_up_to(ceil_quotient(costs_.hinted(extent), ceil_quotient(costs_.hinted(extent), block)), unit);
  }

  template <class Body>
  void add_tile_loops(const Body& k, const Dim& rows) {
    const Tile& tile = k.config.tile;
    for (const int unroll : {tile.unroll / 2, tile.unroll * 2}) add(k, [&](Body& v) { v.config.tile.unroll = unroll; });
    if (rows.is_constant() && mod(rows, tile.rows) != 0)
      add(k, [](Body& v) { v.config.tile.ragged = !v.config.tile.ragged; });
  }

  void add_shortlist(const DepthwiseKernel& k) {
    for (const int64_t size : resized(k.config.pixels, k.horizontal.output, 1)) {
      add(k, [&](DepthwiseKernel& v) { v.config.pixels = static_cast<int>(size); });
    }
  }

  void add_neighbours(const DepthwiseKernel& k) {
    add_shortlist(k);
    for (const int64_t size : resized(k.config.channel_block, k.channels, op::panel_width(k.dtype))) {
      add(k, [&](DepthwiseKernel& v) { v.config.channel_block = size; });
    }
  }

  void add_shortlist(const ChainKernel& k) { add_parts(k, fusee::shortlist); }
  void add_neighbours(const ChainKernel& k) { add_parts(k, fusee::neighbours); }

  /// The chain with one part changed, as `variants` would change it for one row of an image.
  void add_parts(const ChainKernel& k, std::vector<Kernel> (*variants)(const Kernel&, const CostModel&)) {
    const CostModel alone = costs_.for_one_thread();
    for (const Kernel& variant : variants({k.depthwise}, alone)) {
      add(k, [&](ChainKernel& v) { v.depthwise.config = std::get<DepthwiseKernel>(variant.body).config; });
    }
    for (const ChainKernel::Part part : {&ChainKernel::before, &ChainKernel::after}) {
      if (!(k.*part)) continue;
      for (const Kernel& variant : variants({k.one_row_of(part)}, alone)) {
        add(k, [&](ChainKernel& v) { (v.*part)->config = std::get<MatMulKernel>(variant.body).config; });
      }
    }
  }

  void add_shortlist(const AttentionKernel& k) {
    for (const Tile& tile : costs_.rank_tiles(k.dtype, min(k.queries, k.config.query_block), k.value_width)) {
      add(k, [&](AttentionKernel& v) { v.config.tile = tile; });
    }
  }

  void add_neighbours(const AttentionKernel& k) {
    const int64_t block = k.config.query_block;
    std::vector<int64_t> sizes = resized(block, k.queries, k.config.tile.rows);
    if (k.attributes.causal) sizes = {block * 2, k.queries.is_constant() && block > 8 ? block / 2 : block};
    for (const int64_t size : sizes) add(k, [&](AttentionKernel& v) { v.config.query_block = size; });
    add_shortlist(k);
    add_tile_loops(k, min(k.queries, block));
  }

  /// The other families have no config.
  void add_shortlist(const auto& /*kernel*/) {}
  void add_neighbours(const auto& /*kernel*/) {}

  const Kernel& kernel_;
  const CostModel& costs_;
  std::vector<std::string> seen_{config_text(kernel_)};
  std::vector<Kernel> found_;
};

}  // namespace

std::vector<Kernel> shortlist(const Kernel& kernel, const CostModel& costs) {
  return Variants(kernel, costs).shortlist();
}

std::vector<Kernel> neighbours(const Kernel& kernel, const CostModel& costs) {
  return Variants(kernel, costs).neighbours();
}

}  // namespace fusee
