// Caches the folded and packed copies of frozen weights, and detects when the weights have changed.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "python/torch_api.h"
#include "runtime/executable.h"
#include "runtime/fingerprint.h"

namespace fusee::python {

/// An input of one call that the program folds or packs.
struct Weight {
  nb::handle tensor;
  Fingerprint::Bytes bytes;  ///< Its own memory, or nothing if that is not laid out as the program expects.
};

/// Holds one Prepared for each set of weights. An entry is dropped when the storage of any of its weights is freed, so
/// a reused address is never mistaken for an earlier tensor's. The GIL guards the cache.
///
/// A weight has changed if it is another tensor, or has another version, or fails a check of the entry's Fingerprint.
/// The last is for the many writes that PyTorch does not count, such as those to `.data` and by fused optimisers.
///
/// The weak references are to storages: a tensor outlives an assignment to its `.data`, and
/// torch.utils.swap_tensors refuses one that has a weak reference.
class WeightCache {
 public:
  using Prepare = std::function<std::shared_ptr<const Prepared>()>;

  /// Calls `prepare`, which may release the GIL, unless these weights are unchanged since it last ran for them.
  /// The check takes a small share of `call_cycles`.
  std::shared_ptr<const Prepared> get(const TorchApi& torch, std::span<const Weight> weights, int64_t call_cycles,
                                      Threads threads, const Prepare& prepare);

  size_t size() const { return entries_->size(); }

 private:
  using Addresses = std::vector<const void*>;

  struct Stamp {
    const PyObject* tensor;
    int64_t version;
    bool operator==(const Stamp&) const = default;
  };

  struct Entry {
    std::vector<Stamp> stamps;
    Fingerprint fingerprint;
    std::shared_ptr<const Prepared> prepared;
    std::vector<nb::weakref> storages;
  };

  using Entries = std::map<Addresses, Entry>;

  std::vector<nb::weakref> watch(std::span<const Weight> weights, const Addresses& key) const;

  std::shared_ptr<Entries> entries_ = std::make_shared<Entries>();
};

}  // namespace fusee::python
