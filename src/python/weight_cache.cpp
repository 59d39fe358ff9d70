#include "python/weight_cache.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "python/gil.h"
#include "support/trace.h"

namespace fusee::python {
namespace {

/// A line that misses the TLB costs up to 400 cycles in a virtual machine, so this is at most 0.4% of a call.
int64_t lines_to_check(int64_t call_cycles) {
  constexpr int64_t kCyclesForEachLine = 100'000;
  constexpr int64_t kLeastLines = 32;
  return std::max(call_cycles / kCyclesForEachLine, kLeastLines);
}

Fingerprint fingerprint_of(std::span<const Weight> weights, Threads threads) {
  if (weights.empty()) return {};
  const trace::Span span("hash weights");
  const WithoutGil release;
  std::vector<Fingerprint::Bytes> tensors;
  for (const Weight& weight : weights) tensors.push_back(weight.bytes);
  return {tensors, threads};
}

}  // namespace

std::shared_ptr<const Prepared> WeightCache::get(const TorchApi& torch, std::span<const Weight> weights,
                                                 int64_t call_cycles, Threads threads, const Prepare& prepare) {
  Addresses key;
  std::vector<Stamp> stamps;
  key.reserve(weights.size());
  stamps.reserve(weights.size());
  for (const Weight& weight : weights) {
    const std::optional<int64_t> version = torch.version(weight.tensor);
    if (!version || weight.bytes.empty()) return prepare();  // A write to this weight could go undetected.
    key.push_back(weight.bytes.data());
    stamps.push_back({weight.tensor.ptr(), *version});
  }

  if (const auto found = entries_->find(key); found != entries_->end()) {
    Entry& known = found->second;
    if (known.stamps == stamps && known.fingerprint.matches(lines_to_check(call_cycles), threads))
      return known.prepared;
    entries_->erase(found);  // First, so that two packed copies never exist at once.
  }
  // Before packing, so that a write by another thread in between counts as a change.
  Fingerprint fingerprint = fingerprint_of(weights, threads);
  std::shared_ptr<const Prepared> prepared = prepare();
  Entry entry{.stamps = std::move(stamps),
              .fingerprint = std::move(fingerprint),
              .prepared = prepared,
              .storages = watch(weights, key)};
  entries_->insert_or_assign(std::move(key), std::move(entry));
  return prepared;
}

std::vector<nb::weakref> WeightCache::watch(std::span<const Weight> weights, const Addresses& key) const {
  const nb::object forget = nb::cpp_function([weak = std::weak_ptr(entries_), key](nb::handle /*reference*/) {
    if (const std::shared_ptr<Entries> entries = weak.lock()) entries->erase(key);
  });
  std::vector<nb::weakref> storages;
  storages.reserve(weights.size());
  for (const Weight& weight : weights) storages.emplace_back(weight.tensor.attr("untyped_storage")(), forget);
  return storages;
}

}  // namespace fusee::python
