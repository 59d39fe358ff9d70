#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "runtime/pages.h"

namespace fusee {

/// Memory for intermediates: one arena for each call in flight, kept between calls so that its pages stay warm.
class ArenaPool {
 public:
  /// The pool of all the executables alive, so that the graphs of one model share memory. It goes with the last.
  static std::shared_ptr<ArenaPool> shared();

  /// The use of an arena, until destroyed.
  class Lease {
   public:
    Lease(ArenaPool& pool, size_t bytes);
    ~Lease();
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;

    std::byte* data() const { return pages_.data(); }

   private:
    ArenaPool& pool_;
    Pages pages_;
  };

 private:
  std::mutex mutex_;
  std::vector<Pages> idle_;
};

}  // namespace fusee
