#include "runtime/arena.h"

#include <algorithm>

#include "support/fork.h"

namespace fusee {
namespace {

using Clock = std::chrono::steady_clock;

std::mutex shared_pool_mutex;
constinit std::weak_ptr<ArenaPool> shared_pool;

}  // namespace

std::shared_ptr<ArenaPool> ArenaPool::shared() {
  const BriefLock lock(shared_pool_mutex);
  std::shared_ptr<ArenaPool> pool = shared_pool.lock();
  if (!pool) shared_pool = pool = std::make_shared<ArenaPool>();
  return pool;
}

ArenaPool::Lease::Lease(ArenaPool& pool, size_t bytes) : pool_(pool), bytes_(bytes), arena_(pool.take(bytes)) {
  if (arena_.pages.size() >= bytes) return;
  arena_.pages = Pages();  // The old one goes first, to keep the peak down.
  arena_.pages = Pages(bytes);
  is_new_ = true;
}

ArenaPool::Lease::~Lease() { pool_.give_back(std::move(arena_), bytes_, is_new_); }

template <class Predicate>
std::vector<ArenaPool::Arena> ArenaPool::extract(Predicate chosen) {
  std::vector<Arena> extracted;
  for (auto arena = idle_.begin(); arena != idle_.end();) {
    if (arena->pages.size() > kSmallBytes && chosen(*arena)) {
      extracted.push_back(std::move(*arena));
      arena = idle_.erase(arena);
    } else {
      ++arena;
    }
  }
  return extracted;
}

ArenaPool::Arena ArenaPool::take(size_t bytes) {
  const BriefLock lock(mutex_);
  if (idle_.empty()) return {};
  // Among arenas of equal size, prefer the most recently used, which may still be in a cache.
  auto best = idle_.begin();
  for (auto arena = best + 1; arena != idle_.end(); ++arena) {
    const size_t size = arena->pages.size();
    const size_t best_size = best->pages.size();
    if (best_size < bytes ? size >= best_size : size >= bytes && size <= best_size) best = arena;
  }
  Arena taken = std::move(*best);
  idle_.erase(best);
  return taken;
}

void ArenaPool::give_back(Arena arena, size_t bytes, bool is_new) {
  std::vector<Arena> unneeded;  // Like `arena`, these are unmapped after the lock is released.
  const BriefLock lock(mutex_);
  ++calls_;
  const size_t size = arena.pages.size();
  if (size > kSmallBytes && bytes > size / 2) {
    arena.needed_in_call = calls_;
    arena.needed_at = Clock::now();
  }
  if (is_new && freed_bytes_ > 0 && bytes > freed_bytes_ / 2) {
    patience_ = std::max(patience_, 2 * (calls_ - freed_needed_in_call_));
    freed_bytes_ = 0;
  }
  const bool is_unprecedented = size > kHugeBytes && size / 2 > largest_;
  largest_ = std::max(largest_, size);
  if (!is_unprecedented) idle_.push_back(std::move(arena));

  unneeded = extract([&](const Arena& idle) {
    const int64_t calls = calls_ - idle.needed_in_call;
    return calls > patience_ || (calls > kFirstPatience && Clock::now() - idle.needed_at > kLongestWait);
  });
  if (unneeded.empty()) return;
  freed_bytes_ = unneeded.back().pages.size();
  freed_needed_in_call_ = unneeded.back().needed_in_call;
}

void ArenaPool::retire(size_t bytes) {
  std::vector<Arena> unneeded;  // These are unmapped after the lock is released.
  const BriefLock lock(mutex_);
  unneeded = extract([&](const Arena& idle) { return bytes > idle.pages.size() / 2; });
}

size_t ArenaPool::idle_bytes() const {
  const BriefLock lock(mutex_);
  size_t bytes = 0;
  for (const Arena& arena : idle_) bytes += arena.pages.size();
  return bytes;
}

}  // namespace fusee
