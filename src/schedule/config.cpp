// A config as text, and its limits. The search space is in config_space.cpp.
#include "schedule/config.h"

#include <array>
#include <bit>
#include <charconv>
#include <utility>

#include "support/error.h"
#include "support/overloaded.h"

namespace fusee {
namespace {

constexpr auto kSplitNames = std::to_array<std::string_view>({"auto", "serial", "fine"});
constexpr int64_t kLargestBlock = int64_t{1} << 20;

/// Calls visit(prefix, field) for each number of a config, in the order of its text.
template <class Body, class Visit>
void for_each_field(Body& body, [[maybe_unused]] Visit visit) {
  [[maybe_unused]] auto& config = body.config;
  if constexpr (requires { config.tile; }) {
    visit("tile=", config.tile.rows);
    visit("x", config.tile.panels);
    visit(" ragged=", config.tile.ragged);
    visit(" unroll=", config.tile.unroll);
  }
  using Plain = std::remove_const_t<Body>;
  if constexpr (std::is_same_v<Plain, LoopKernel>) {
    visit("vectors=", config.vectors);
    visit(" block=", config.column_block);
    visit(" prefetch=", config.prefetch);
  } else if constexpr (std::is_same_v<Plain, MatMulKernel>) {
    visit(" block=", config.row_block);
    visit("x", config.column_block);
    visit("x", config.depth_block);
    visit(" rows_first=", config.rows_first);
    visit(" prefetch=", config.prefetch);
  } else if constexpr (std::is_same_v<Plain, WinogradKernel>) {
    visit(" block=", config.row_block);
    visit("x", config.column_block);
  } else if constexpr (std::is_same_v<Plain, DepthwiseKernel>) {
    visit("pixels=", config.pixels);
    visit(" block=", config.channel_block);
  } else if constexpr (std::is_same_v<Plain, AttentionKernel>) {
    visit(" block=", config.query_block);
  }
}

/// The parts' fields, with a semicolon before each part but the first.
template <class Chain, class Visit>
  requires std::is_same_v<std::remove_const_t<Chain>, ChainKernel>
void for_each_field(Chain& chain, Visit visit) {
  bool first = true;
  const auto part = [&](auto& body) {
    std::string gap = std::exchange(first, false) ? "" : "; ";
    for_each_field(body,
                   [&](std::string_view prefix, auto& field) { visit(std::exchange(gap, "").append(prefix), field); });
  };
  if (chain.before) part(*chain.before);
  part(chain.depthwise);
  if (chain.after) part(*chain.after);
}

bool within(int64_t value, int64_t least, int64_t most) { return least <= value && value <= most; }
bool is_block(int64_t value, int64_t unit) { return within(value, unit, kLargestBlock) && value % unit == 0; }
bool is_power_of_two(int value, int most) { return within(value, 1, most) && std::has_single_bit<unsigned>(value); }

bool is_valid(const Tile& tile) {
  return within(tile.rows, tile.ragged ? 2 : 1, 16) && within(tile.panels, 1, 8) && is_power_of_two(tile.unroll, 8);
}

bool is_valid(const MatMulKernel& k) {
  const MatMulKernel::Config& c = k.config;
  return is_valid(c.tile) && is_block(c.row_block, 1) && is_block(c.column_block, k.tile_columns()) &&
         c.row_block * c.column_block <= kLargestBlock &&
         (c.depth_block == 0 || (k.taps == 1 && is_block(c.depth_block, 16))) &&
         (k.step_elements == 1 || c.tile.unroll > 1);
}

bool is_valid(const DepthwiseKernel& k) {
  return within(k.config.pixels, 1, 16) && is_block(k.config.channel_block, op::panel_width(k.dtype));
}

}  // namespace

std::string config_text(const Kernel& kernel) {
  std::string text;
  const auto print = [&](std::string_view prefix, int64_t value) { text += fmt::format("{}{}", prefix, value); };
  std::visit([&](const auto& body) { for_each_field(body, print); }, kernel.body);
  return fmt::format("{}{}split={}", text, text.empty() ? "" : " ", kSplitNames[static_cast<size_t>(kernel.split)]);
}

std::optional<Kernel> with_config(Kernel kernel, std::string_view text) {
  std::string_view rest = text;
  const auto read = [&]<class Field>(std::string_view prefix, Field& field) {
    if (!rest.starts_with(prefix)) return;
    int64_t value = 0;
    const char* end = std::from_chars(rest.data() + prefix.size(), rest.data() + rest.size(), value).ptr;
    rest.remove_prefix(end - rest.data());
    field = static_cast<Field>(value);
  };
  std::visit([&](auto& body) { for_each_field(body, read); }, kernel.body);
  for (size_t i = 0; i < kSplitNames.size(); ++i) {
    if (rest.ends_with(kSplitNames[i])) kernel.split = static_cast<Split>(i);
  }
  // Whatever was misread above does not print the same.
  if (config_text(kernel) != text || !has_valid_config(kernel)) return std::nullopt;
  return kernel;
}

Kernel with_default_config(Kernel kernel, const CostModel& costs) {
  // A chain's parts are configured afresh.
  std::visit(Overloaded{[](ChainKernel&) {}, [](auto& body) { body.config = {}; }}, kernel.body);
  kernel.split = Split::kAuto;
  costs.configure(kernel);
  return kernel;
}

bool has_valid_config(const Kernel& kernel) {
  const auto cases = Overloaded{
      [](const LoopKernel& k) {
        return is_power_of_two(k.config.vectors, 4) &&
               (k.config.column_block == 0 || (k.has_free_columns() && is_block(k.config.column_block, 64)));
      },
      [](const MatMulKernel& k) { return is_valid(k); },
      [](const WinogradKernel& k) {
        const WinogradKernel::Config& c = k.config;
        return is_valid(c.tile) && is_block(c.row_block, 1) && is_block(c.column_block, k.tile_columns()) &&
               c.row_block * c.column_block * k.planes() <= 4 * kLargestBlock;
      },
      [](const DepthwiseKernel& k) { return is_valid(k); },
      [](const ChainKernel& k) {
        return (!k.before || is_valid(*k.before)) && is_valid(k.depthwise) && (!k.after || is_valid(*k.after));
      },
      [](const AttentionKernel& k) {
        return is_valid(k.config.tile) && within(k.config.query_block, 1, 1024) &&
               (!k.attributes.causal || AttentionKernel::kCausalBlock % k.config.query_block == 0);
      },
      [](const auto&) { return true; },
  };
  return std::visit(cases, kernel.body);
}

}  // namespace fusee
