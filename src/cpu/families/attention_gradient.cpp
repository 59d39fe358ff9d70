#include "cpu/families/attention_gradient.h"

#include <utility>

#include "codegen/special_functions.h"
#include "cpu/epilogue.h"

namespace fusee::cpu {
namespace {

/// Emits one task. With P the weights, G the given gradient, and S the scores:
///
///   for each block of queries
///     for each block of keys
///       P = exp(K Q' - log totals)        dS = P (V G' - along results)
///       dV += P G        dK += dS Q        dQ += dS' K
class GradientTask {
 public:
  GradientTask(const Scope& scope, const AttentionGradientKernel& kernel, Val task)
      : e_(scope.emitter()), k_(kernel), scope_(scope.with(kBatch, task)) {}

  void emit() {
    const Val keys = scope_(x_.keys);
    clear(of_keys_, keys, x_.depth);
    clear(of_values_, keys, x_.value_width);
    const bool may_skip = blocks_.may_skip() && k_.given.column_stride == 1;
    const Val are_moderate = may_skip ? are_all_moderate() : Val();
    e_.loop(0, scope_(x_.queries), kQueries, [&](Val first_query) {
      Scope scope = scope_;
      const Val queries = codegen::block_extent(scope, x_.queries, first_query, kQueries);
      blocks_.transpose({x_.query, x_.depth, first_query, queries}, at(layout_.queries_in_lanes));
      blocks_.transpose({k_.given, x_.value_width, first_query, queries}, at(layout_.given_in_lanes));
      blocks_.pack_rows({x_.query, x_.depth, first_query, queries}, at(layout_.query_panels), query_panel_);
      blocks_.pack_rows({k_.given, x_.value_width, first_query, queries}, at(layout_.given_panels), query_panel_);
      clear(of_queries_, queries, x_.depth);
      const Val end = x_.causal ? min(keys, first_query + kQueries) : keys;
      e_.loop(0, end, kKeyBlock, [&](Val first_key) {
        const Part block{first_query, queries, first_key, min(end - first_key, kKeyBlock)};
        if (!may_skip) return add_block(block);
        const Val is_hidden = blocks_.hides(first_query, queries, first_key, block.keys, at(layout_.mask));
        e_.when(~(are_moderate & is_hidden), [&] { add_block(block); });
      });
      store_rows(k_.of_queries, of_queries_, first_query, queries, x_.depth);
    });
    store_rows(k_.of_keys, of_keys_, e_.index(0), keys, x_.depth);
    store_rows(k_.of_values, of_values_, e_.index(0), keys, x_.value_width);
  }

 private:
  static constexpr int64_t kQueries = AttentionGradientKernel::kQueryBlock;

  struct Part {
    Val first_query;
    Val queries;
    Val first_key;
    Val keys;
  };

  Val size(const Dim& dim) const { return Scope(scope_)(dim); }
  Ptr at(const Dim& offset) const { return Scope(scope_).scratch(offset, x_.dtype); }

  Val are_all_moderate() const {
    const auto for_tokens = [&](const Matrix& matrix, const Dim& tokens, const Dim& width) {
      return blocks_.are_moderate({matrix, width, e_.index(0), size(tokens)});
    };
    return for_tokens(x_.query, x_.queries, x_.depth) & for_tokens(k_.given, x_.queries, x_.value_width) &
           for_tokens(x_.key, x_.keys, x_.depth) & for_tokens(x_.value, x_.keys, x_.value_width) &
           for_tokens({k_.log_totals}, 1, x_.queries) & for_tokens({k_.along_results}, 1, x_.queries);
  }

  void clear(Ptr sums, Val rows, const Dim& width) const {
    e_.loop(0, rows * size(k_.sums_stride(width)), lanes_,
            [&](Val i) { store(sums + i, e_.constant(x_.dtype, 0.0, lanes_)); });
  }

  void store_rows(const ElementStore& target, Ptr sums, Val first, Val rows, const Dim& width) const {
    emit_epilogue(scope_, target, {sums, size(k_.sums_stride(width)), first, rows, {e_.index(0), size(width), width}});
  }

  void add_block(const Part& block) const {
    const int64_t tile_queries = k_.config.scores.columns(x_.dtype);
    e_.loop(0, block.queries, tile_queries, [&](Val query) {
      const Val count = min(block.queries - query, tile_queries);
      blocks_.compute_scores({x_.key, x_.depth, block.first_key, block.keys},
                             at(layout_.queries_in_lanes) + query * size(x_.depth), count, weights_ + query, stride_);
      blocks_.compute_scores({x_.value, x_.value_width, block.first_key, block.keys},
                             at(layout_.given_in_lanes) + query * size(x_.value_width), count, of_scores_ + query,
                             stride_);
    });
    e_.loop(0, block.queries, lanes_, [&](Val query) {
      weigh({block.first_query + query, min(block.queries - query, lanes_), block.first_key, block.keys}, query);
    });

    const Val yes = e_.constant(DType::kBool, int64_t{1});
    const auto add_for_keys = [&](Ptr weights, const Dim& panels, const Dim& width, Ptr sums) {
      blocks_.add_up({weights, stride_, 1, block.keys, block.queries, mod(x_.queries, k_.config.sums.unroll) == 0,
                      at(panels), query_panel_, width, sums + block.first_key * size(k_.sums_stride(width)), yes});
    };
    add_for_keys(weights_, layout_.given_panels, x_.value_width, of_values_);
    add_for_keys(of_scores_, layout_.query_panels, x_.depth, of_keys_);
    blocks_.pack_rows({x_.key, x_.depth, block.first_key, block.keys}, at(layout_.key_panels), key_panel_);
    blocks_.add_up({of_scores_, 1, stride_, block.queries, block.keys, mod(x_.keys, k_.config.sums.unroll) == 0,
                    at(layout_.key_panels), key_panel_, x_.depth, of_queries_, yes});
  }

  /// Turns the two products of a panel of queries, which starts at `lane` of its block, into P and dS.
  void weigh(const Part& panel, Val lane) const {
    const auto for_queries = [&](const Access& totals) {
      return load(Scope(scope_).address(totals) + panel.first_query, lanes_,
                  mod(x_.queries, lanes_) == 0 ? Val() : e_.first_lanes(panel.queries, lanes_));
    };
    const auto term = [&](const std::optional<Formula>& formula, const Dim& scratch) {
      return formula ? blocks_.in_lanes(*formula, panel.first_query, panel.queries, panel.first_key, panel.keys,
                                        at(scratch))
                     : nullptr;
    };
    const Val log_totals = for_queries(k_.log_totals);
    const Val along_results = for_queries(k_.along_results);
    const std::function<Val(Val)> mask = term(x_.mask, layout_.mask);
    const std::function<Val(Val)> dropout = term(x_.dropout, layout_.dropout);
    const auto weigh_key = [&](Val key, bool may_be_hidden) {
      const Val place = key * stride_ + lane;
      Val score = load(weights_ + place, lanes_) * x_.scale;
      if (mask) score = score + mask(key);
      // The log totals may come from another implementation, and so be a little lower. A NaN passes through.
      Val weight = codegen::exp_of_nonpositive(min(0.0, score - log_totals));
      Val of_weight = load(of_scores_ + place, lanes_);
      if (dropout) of_weight = of_weight * dropout(key);
      Val of_score = weight * (of_weight - along_results) * x_.scale;
      if (may_be_hidden) {
        const Val seen = blocks_.sees(panel.first_query, panel.first_key + key);
        weight = select(seen, weight, 0.0);
        of_score = select(seen, of_score, 0.0);
      }
      store(weights_ + place, dropout ? weight * dropout(key) : weight);
      store(of_scores_ + place, of_score);
    };
    const Val seen_by_all = x_.causal ? min(panel.keys, panel.first_query - panel.first_key) : panel.keys;
    e_.loop(0, seen_by_all, 1, [&](Val key) { weigh_key(key, false); });
    if (x_.causal) e_.loop(seen_by_all, panel.keys, 1, [&](Val key) { weigh_key(key, true); });
  }

  Emitter& e_;
  const AttentionGradientKernel& k_;
  const AttentionOperands& x_ = k_.x;
  Scope scope_;
  const AttentionBlocks blocks_{scope_, x_, k_.config};
  const AttentionGradientKernel::Scratch layout_ = k_.scratch();
  const int lanes_ = x_.lanes();
  const int64_t stride_ = k_.scores_stride();
  const int64_t query_panel_ = AttentionBlocks::panel_elements(kQueries, x_.dtype);
  const int64_t key_panel_ = AttentionBlocks::panel_elements(kKeyBlock, x_.dtype);
  const Ptr weights_ = at(layout_.weights);
  const Ptr of_scores_ = at(layout_.of_scores);
  const Ptr of_queries_ = at(layout_.of_queries);
  const Ptr of_keys_ = at(layout_.of_keys);
  const Ptr of_values_ = at(layout_.of_values);
};

}  // namespace

std::optional<Kernel> attention_gradient_kernel(const KernelRequest& request) {
  const auto* gradient = request.node().as<op::AttentionGradient>();
  if (!gradient) return std::nullopt;
  const auto mask =
      gradient->has_mask(request.node().operands.size()) ? std::optional(op::AttentionGradient::kMask) : std::nullopt;
  const auto x = AttentionOperands::of(request, gradient->scale, gradient->causal, mask, gradient->dropout);
  const auto for_head = [&](size_t operand) {
    return Access{request.dense_operand(operand).buffer, Dim::index(kBatch, x.batches) * x.queries};
  };
  Dim offset = 0;
  const auto next_part = [&](const Dim& tokens, const Dim& width) {
    const Dim start = std::exchange(offset, offset + x.batches * tokens * width);
    return request.store_result(start + without_promises(position_in_heads(request, tokens, kRow, width)));
  };
  return kernel_of(AttentionGradientKernel{
      .x = x,
      .given = locate_matrix(request, 3, position_in_heads(request, x.queries, kDepth, x.value_width)),
      .log_totals = for_head(4),
      .along_results = for_head(5),
      .of_queries = next_part(x.queries, x.depth),
      .of_keys = next_part(x.keys, x.depth),
      .of_values = next_part(x.keys, x.value_width)});
}

void AttentionGradientKernel::emit(Scope& scope, Val task) const { GradientTask(scope, *this, task).emit(); }

AttentionGradientKernel::Scratch AttentionGradientKernel::scratch() const {
  ScratchLayout regions;
  const auto take = [&](const Dim& elements) { return regions.take(elements * size_of(x.dtype)); };
  const auto panels = [&](int64_t tokens, const Dim& width) {
    return take(floor_div(sums_stride(width), x.lanes()) * AttentionBlocks::panel_elements(tokens, x.dtype));
  };
  const auto sums = [&](const Dim& tokens, const Dim& width) {
    return take(AttentionBlocks::padded(tokens) * sums_stride(width));
  };
  const Dim scores = AttentionBlocks::padded(kKeyBlock) * scores_stride();
  return {.queries_in_lanes = take(kQueryBlock * x.depth),
          .given_in_lanes = take(kQueryBlock * x.value_width),
          .query_panels = panels(kQueryBlock, x.depth),
          .given_panels = panels(kQueryBlock, x.value_width),
          .key_panels = panels(kKeyBlock, x.depth),
          .weights = take(scores),
          .of_scores = take(scores),
          .mask = take(x.mask ? AttentionBlocks::term_elements(x.dtype) : 0),
          .dropout = take(x.dropout ? AttentionBlocks::term_elements(x.dtype) : 0),
          .of_queries = sums(kQueryBlock, x.depth),
          .of_keys = sums(x.keys, x.depth),
          .of_values = sums(x.keys, x.value_width),
          .end = regions.end()};
}

Dim AttentionGradientKernel::work(const CostModel& costs) const {
  constexpr int kSoftmaxCost = 24;
  return costs.multiply_adds(x.batches * (x.queries + 8) * x.keys * (3 * x.depth + 2 * x.value_width + kSoftmaxCost),
                             x.dtype);
}

void AttentionGradientKernel::count(TrafficCounter& counter) const {
  x.count(counter, 3 * x.depth + 2 * x.value_width);
  counter.touch(given.start, counter.size(x.batches * x.queries * x.value_width));
  counter.count(of_queries, counter.size(x.batches * x.queries * x.depth));
  counter.count(of_keys, counter.size(x.batches * x.keys * x.depth));
  counter.count(of_values, counter.size(x.batches * x.keys * x.value_width));
}

bool AttentionGradientKernel::has_valid_config() const {
  return config.is_valid(x.dtype) && kQueryBlock % config.scores.columns(x.dtype) == 0;
}

void AttentionGradientKernel::add_shortlist(Variants<AttentionGradientKernel>& variants) const {
  for (const AttentionTiles& tiles : config.others(x, variants.costs)) variants.add().config = tiles;
}

}  // namespace fusee::cpu
