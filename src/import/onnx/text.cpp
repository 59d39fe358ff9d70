// Features of texts whose words are integers.
#include <algorithm>

#include "import/onnx/table.h"

namespace fusee::onnx {
namespace {

using namespace ops;

const Integers& integers_of(const Call& c, std::string_view name) {
  const Attribute* found = c.attribute(name);
  if (!found) fail<Unsupported>("its attribute {} is missing", name);
  return found->integers;
}

/// How often each of the `grams`, [count, length], occurs in each row of x, with `distance` between its words.
Value occurrences(const Call& c, Value x, Value grams, int64_t distance) {
  const int64_t length = fix(grams.size(1));
  const Dim starts = max(x.size(1) - (length - 1) * distance, 0);
  Value matches = c.number(DType::kBool, 1);
  for (int64_t i = 0; i < length; ++i)
    matches = matches & equal(unsqueeze(slice(x, 1, starts == 0 ? 0 : i * distance, starts), 2),
                              along(slice(grams, 1, i, 1), 2, 3));
  return squeeze(sum(cast(matches, DType::kF32), {1}), {1});
}

Value tf_idf(const Call& c) {
  const Value x = cast(c.ranked(0, 1, 2).rank() == 1 ? unsqueeze(c[0], 0) : c[0], DType::kI64);
  const Integers& pool = integers_of(c, "pool_int64s");
  const Integers& places = integers_of(c, "ngram_indexes");
  Integers bounds = integers_of(c, "ngram_counts");
  bounds.push_back(std::ssize(pool));
  require(bounds[0] == 0 && std::ranges::is_sorted(bounds) && !places.empty() && std::ranges::min(places) >= 0,
          "ngram_counts or ngram_indexes do not fit the pool");
  const int64_t most_skipped = c.list("max_skip_count", 1, 0)[0];
  std::vector<Value> counts;
  for (int64_t length = 1; length < std::ssize(bounds); ++length) {
    const int64_t count = (bounds[length] - bounds[length - 1]) / length;
    const Value grams = c.table(DType::kI64, {count, length}, [&](int64_t i) { return pool[bounds[length - 1] + i]; });
    Value& total = counts.emplace_back(broadcast_to(c.number(DType::kF32, 0), {x.size(0), count}));
    if (count == 0 || length < c.integer("min_gram_length") || length > c.integer("max_gram_length")) continue;
    for (int64_t skipped = 0; skipped <= (length == 1 ? 0 : most_skipped); ++skipped) {
      c.translation().count_step();
      total = total + occurrences(c, x, grams, skipped + 1);
    }
  }
  const Value zeros = broadcast_to(c.number(DType::kF32, 0), {x.size(0), Dim(std::ranges::max(places)) + 1});
  const Value index = c.table(DType::kI64, {std::ssize(places)}, [&](int64_t i) { return places[i]; });
  Value y = put_slices(zeros, 1, index, concat(counts, 1), ReduceKind::kSum);
  const std::string_view mode = c.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") y = minimum(y, 1);
  if (const Attribute* weights = c.attribute("weights"); mode != "TF" && weights && !weights->reals.empty())
    y = y * c.table(DType::kF32, {std::ssize(weights->reals)}, [&](int64_t i) { return weights->reals[i]; });
  return c[0].rank() == 1 ? squeeze(y, {0}) : y;
}

}  // namespace

Entries text_entries() { return {{"TfIdfVectorizer", kPlain, tf_idf}}; }

}  // namespace fusee::onnx
