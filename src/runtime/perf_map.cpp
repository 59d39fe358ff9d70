#include "runtime/perf_map.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "support/descriptor.h"

namespace fusee {
namespace {

std::atomic<bool> enabled = std::getenv("PERF_BUILDID_DIR") != nullptr;  // NOLINT(concurrency-mt-unsafe)

/// Keeps the pages of the listed kernels mapped. The list is lock-free, because fork() could leave a lock held.
struct Kept {
  std::shared_ptr<const Pages> pages;
  Kept* earlier;
};
std::atomic<Kept*> kept = nullptr;

}  // namespace

void enable_perf_map() { enabled = true; }
bool perf_map_enabled() { return enabled; }

void add_to_perf_map(const std::string& name, std::span<const std::byte> code, std::shared_ptr<const Pages> pages) {
  auto* entry = new Kept{std::move(pages), nullptr};
  entry->earlier = kept.exchange(entry);

  // Any user can create this path, so write only to a regular file that is ours and has no other link.
  const std::string path = fmt::format("/tmp/perf-{}.map", getpid());
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600));
  struct stat status{};
  if (!file.is_open() || fstat(file.number(), &status) != 0) return;
  if (!S_ISREG(status.st_mode) || status.st_uid != geteuid() || status.st_nlink != 1) return;
  file.write_all(fmt::format("{:x} {:x} fusee::{}\n", reinterpret_cast<uintptr_t>(code.data()), code.size(), name));
}

}  // namespace fusee
