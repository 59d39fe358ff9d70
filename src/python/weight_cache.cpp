#include "python/weight_cache.h"

#include <optional>
#include <utility>

#include "python/gil.h"

namespace fusee::python {
namespace {

/// Among all the caches of the process.
std::shared_ptr<const Prepared> shared_with_others(std::shared_ptr<const Prepared> fresh) {
  static std::vector<std::weak_ptr<const Prepared>> all;  // The GIL guards it.
  if (!fresh) return fresh;
  std::erase_if(all, [](const auto& each) { return each.expired(); });
  std::vector<std::shared_ptr<const Prepared>> others;
  for (const auto& each : all) {
    if (auto other = each.lock()) others.push_back(std::move(other));
  }
  if (!others.empty()) {
    const WithoutGil release;
    fresh = Prepared::sharing(std::move(fresh), others);
  }
  all.push_back(fresh);
  return fresh;
}

}  // namespace

std::shared_ptr<const Prepared> WeightCache::get(const TorchApi& torch, std::span<const Weight> weights,
                                                 const Prepare& prepare) {
  Addresses key;
  std::vector<Stamp> stamps;
  key.reserve(weights.size());
  stamps.reserve(weights.size());
  for (const Weight& weight : weights) {
    const std::optional<int64_t> version = torch.version(weight.tensor);
    if (!version) return prepare();  // Nothing would show a write to this one.
    key.push_back(weight.data);
    stamps.push_back({weight.tensor.ptr(), *version});
  }

  if (const auto found = entries_->find(key); found != entries_->end()) {
    if (found->second.stamps == stamps) return found->second.prepared;
    entries_->erase(found);  // First, so that two packed copies never exist at once.
  }
  std::shared_ptr<const Prepared> prepared = shared_with_others(prepare());
  Entry entry{.stamps = std::move(stamps), .prepared = prepared, .storages = watch(weights, key)};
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
