#include "runtime/prepared.h"

#include <algorithm>
#include <map>
#include <set>
#include <string_view>

#include "runtime/sized_plan.h"
#include "shape/integer.h"

namespace fusee {

Prepared::Prepared(const std::vector<Port>& ports) : buffers_(ports.size()), owners_(ports.size()) {
  for (const Port& port : ports) sizes_.push_back(port.type.bytes().constant());
  allocate_missing();
}

void Prepared::allocate_missing() {
  int64_t total = 0;
  for (size_t i = 0; i < sizes_.size(); ++i) total = checked_add(total, owners_[i] ? 0 : aligned_bytes(sizes_[i]));
  pages_ = std::make_shared<const Pages>(total);
  std::byte* next = pages_->data();
  for (size_t i = 0; i < sizes_.size(); ++i) {
    if (owners_[i]) continue;
    owners_[i] = pages_;
    buffers_[i] = std::exchange(next, next + aligned_bytes(sizes_[i]));
  }
}

std::shared_ptr<const Prepared> Prepared::sharing(std::shared_ptr<const Prepared> fresh,
                                                  std::span<const std::shared_ptr<const Prepared>> others) {
  const auto bytes_of = [](const Prepared& prepared, size_t i) {
    return std::string_view(static_cast<const char*>(prepared.buffers_[i]), prepared.sizes_[i]);
  };
  // An ordered map, since a comparison ends at the first difference, while a hash would read every byte.
  std::map<std::string_view, std::shared_ptr<const Pages>> known;
  std::set<const void*> seen;
  for (const auto& other : others) {
    for (size_t i = 0; i < other->sizes_.size(); ++i) {
      if (seen.insert(other->buffers_[i]).second) known.emplace(bytes_of(*other, i), other->owners_[i]);
    }
  }

  Prepared shared = *fresh;
  std::map<const Pages*, size_t> used;
  for (size_t i = 0; i < shared.sizes_.size(); ++i) {
    const auto found = known.find(bytes_of(*fresh, i));
    shared.owners_[i] = found == known.end() ? nullptr : found->second;
    if (found == known.end()) continue;
    shared.buffers_[i] = const_cast<char*>(found->first.data());
    used[found->second.get()] += found->first.size();
  }
  for (auto& owner : shared.owners_) {
    if (owner && 2 * used[owner.get()] < owner->size()) owner = nullptr;
  }
  if (std::ranges::count(shared.owners_, nullptr) == std::ssize(shared.owners_)) return fresh;

  shared.allocate_missing();
  for (size_t i = 0; i < shared.sizes_.size(); ++i) {
    if (shared.owners_[i] == shared.pages_)
      std::ranges::copy(bytes_of(*fresh, i), static_cast<char*>(shared.buffers_[i]));
  }
  return std::make_shared<const Prepared>(std::move(shared));
}

std::vector<const void*> run_inputs(std::span<const void* const> inputs, const Prepared* prepared) {
  std::vector<const void*> all;
  all.reserve(inputs.size() + (prepared ? prepared->buffers().size() : 0));
  all.assign(inputs.begin(), inputs.end());
  if (prepared) all.insert(all.end(), prepared->buffers().begin(), prepared->buffers().end());
  return all;
}

}  // namespace fusee
