#include "runtime/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <system_error>

#include "support/error.h"

namespace fusee {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

size_t align_up(size_t value, size_t alignment) { return (value + alignment - 1) / alignment * alignment; }

}  // namespace

Pages::Pages(size_t bytes) {
  if (bytes == 0) return;
  const size_t size = align_up(bytes, sysconf(_SC_PAGESIZE));
  const size_t slack = size >= kHugePage ? kHugePage : 0;
  void* mapped = mmap(nullptr, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) fail("cannot allocate {} bytes: {}", bytes, std::generic_category().message(errno));
  data_ = static_cast<std::byte*>(mapped);
  size_ = size;
  if (slack == 0) return;

  // Huge pages need an aligned range.
  const auto address = reinterpret_cast<uintptr_t>(mapped);
  const size_t skipped = align_up(address, kHugePage) - address;
  if (skipped > 0) munmap(data_, skipped);
  data_ += skipped;
  munmap(data_ + size_, slack - skipped);
  madvise(data_, size_, MADV_HUGEPAGE);
}

Pages::~Pages() {
  if (data_) munmap(data_, size_);
}

void Pages::make_executable() {
  if (!data_) return;
  __builtin___clear_cache(reinterpret_cast<char*>(data_), reinterpret_cast<char*>(data_ + size_));
  if (mprotect(data_, size_, PROT_READ | PROT_EXEC) != 0) {
    fail("this system does not let Fusee run generated code: {}", std::generic_category().message(errno));
  }
}

}  // namespace fusee
