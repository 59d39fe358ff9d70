#include "testing/guarded.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "support/error.h"

namespace fusee::test {
namespace {

void protect(std::span<std::byte> pages, int access) {
  // qemu refuses an empty range.
  invariant(pages.empty() || mprotect(pages.data(), pages.size(), access) == 0, "mprotect failed");
}

}  // namespace

GuardedBuffer::GuardedBuffer(size_t size, Side guarded) {
  const size_t page = sysconf(_SC_PAGESIZE);
  // Wide enough that a whole row too many still lands in it.
  const size_t guard = 64 * page;
  const size_t usable = (size + page - 1) / page * page;
  void* start = mmap(nullptr, usable + 2 * guard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  invariant(start != MAP_FAILED, "mmap failed");
  mapping_ = {static_cast<std::byte*>(start), usable + 2 * guard};
  usable_ = mapping_.subspan(guard, usable);
  protect(usable_, PROT_READ | PROT_WRITE);
  std::ranges::fill(usable_, kPoison);
  bytes_ = guarded == Side::kStart ? usable_.first(size) : usable_.last(size);
}

GuardedBuffer::~GuardedBuffer() { munmap(mapping_.data(), mapping_.size()); }

void GuardedBuffer::seal(std::span<const std::byte> contents) {
  invariant(contents.size() == bytes_.size(), "the contents do not fill the buffer");
  std::ranges::copy(contents, bytes_.begin());
  protect(usable_, PROT_READ);
}

bool GuardedBuffer::slack_is_untouched() const {
  const size_t size = usable_.size() - bytes_.size();
  const std::span<std::byte> slack = bytes_.data() == usable_.data() ? usable_.last(size) : usable_.first(size);
  return std::ranges::all_of(slack, [](std::byte byte) { return byte == kPoison; });
}

}  // namespace fusee::test
