#include "runtime/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <system_error>

#include "shape/integer.h"
#include "support/error.h"

namespace fusee {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

}  // namespace

Pages::Pages(size_t bytes) {
  if (bytes == 0) return;
  require(bytes <= INT64_MAX / 2, "cannot allocate {} bytes", bytes);
  const size_t size = round_up_to(bytes, sysconf(_SC_PAGESIZE));
  const size_t slack = size >= kHugePage ? kHugePage : 0;
  void* mapped = mmap(nullptr, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) fail("cannot allocate {} bytes: {}", bytes, std::generic_category().message(errno));
  data_ = static_cast<std::byte*>(mapped);
  size_ = size;
  if (slack == 0) return;

  // Huge pages need an aligned range. Keep the one that lies in the mapping, and unmap the slack on both sides.
  const auto address = reinterpret_cast<uintptr_t>(mapped);
  const size_t skipped = round_up_to(address, kHugePage) - address;
  if (skipped > 0) munmap(data_, skipped);
  data_ += skipped;
  munmap(data_ + size_, slack - skipped);
  madvise(data_, size_, MADV_HUGEPAGE);
}

Pages::~Pages() {
  if (data_) munmap(data_, size_);
}

void Pages::populate(const std::function<bool()>& wanted) const {
  constexpr int kPopulateWrite = 23;  // Older headers lack MADV_POPULATE_WRITE.
  // In pieces, since each call keeps other threads from mapping memory.
  for (size_t done = 0; done < size_ && wanted(); done += kHugePage) {
    if (madvise(data_ + done, std::min(kHugePage, size_ - done), kPopulateWrite) != 0) return;
  }
}

void prefer_huge_pages(void* data, size_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(data);
  const size_t skipped = -address % kHugePage;  // The bytes up to the next boundary of a huge page.
  if (bytes < skipped + kHugePage) return;
  madvise(static_cast<std::byte*>(data) + skipped, (bytes - skipped) / kHugePage * kHugePage, MADV_HUGEPAGE);
}

void Pages::make_executable() {
  if (!data_) return;
  __builtin___clear_cache(reinterpret_cast<char*>(data_), reinterpret_cast<char*>(data_ + size_));
  if (mprotect(data_, size_, PROT_READ | PROT_EXEC) != 0) {
    fail("this system does not let Fusee run generated code: {}", std::generic_category().message(errno));
  }
}

}  // namespace fusee
