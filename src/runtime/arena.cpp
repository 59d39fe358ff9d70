#include "runtime/arena.h"

namespace fusee {

std::shared_ptr<ArenaPool> ArenaPool::shared() {
  static std::mutex mutex;
  static std::weak_ptr<ArenaPool> current;
  const std::lock_guard lock(mutex);
  std::shared_ptr<ArenaPool> pool = current.lock();
  if (!pool) current = pool = std::make_shared<ArenaPool>();
  return pool;
}

ArenaPool::Lease::Lease(ArenaPool& pool, size_t bytes) : pool_(pool) {
  {
    const std::lock_guard lock(pool.mutex_);
    if (!pool.idle_.empty()) {
      pages_ = std::move(pool.idle_.back());
      pool.idle_.pop_back();
    }
  }
  if (pages_.size() >= bytes) return;
  pages_ = Pages();  // The old one goes first, to keep the peak down.
  pages_ = Pages(bytes);
}

ArenaPool::Lease::~Lease() {
  const std::lock_guard lock(pool_.mutex_);
  pool_.idle_.push_back(std::move(pages_));
}

}  // namespace fusee
