#include "support/private_pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <future>
#include <system_error>
#include <thread>

#include "support/descriptor.h"
#include "support/error.h"

namespace fusee {
namespace {

/// Shorter runs are kept: each released run splits a mapping, and a process may have only a limited number of mappings.
constexpr size_t kLeastRunBytes = size_t{64} << 10;

size_t page_size() { return sysconf(_SC_PAGESIZE); }
size_t pages_for(size_t bytes) { return (bytes + page_size() - 1) / page_size(); }

/// The deleter of a Bytes' owner. std::get_deleter finds it, which leads from the Bytes to their PrivatePages.
struct PagesOwner {
  PrivatePages* pages;
  void operator()(const void* /*data*/) const { delete pages; }
};

/// Skips the holes of a sparse file, so that they take no memory. Returns 0, or the errno of a failure.
int read_range(int file, char* data, off_t begin, off_t end) {
  for (off_t at = begin; at < end;) {
    const off_t start = lseek(file, at, SEEK_DATA);
    if (start < 0 && errno == ENXIO) return 0;
    at = std::max(at, start);
    const off_t hole = lseek(file, at, SEEK_HOLE);
    for (const off_t stop = hole > at ? std::min(hole, end) : end; at < stop;) {
      const ssize_t count = pread(file, data + at, stop - at, at);
      if (count == 0) return ENODATA;
      if (count < 0 && errno != EINTR) return errno;
      at += std::max<ssize_t>(count, 0);
    }
  }
  return 0;
}

/// Like read_range for a whole file. Most of the time goes to clearing and filling new pages, which threads can share.
int read_in_parallel(int file, char* data, off_t size) {
  constexpr off_t kLeastPartBytes = off_t{16} << 20;
  constexpr off_t kMostParts = 4;
  const off_t cpus = std::thread::hardware_concurrency();
  const off_t parts = std::clamp(std::min(size / kLeastPartBytes, cpus), off_t{1}, kMostParts);
  std::vector<std::future<int>> others;
  for (off_t part = 1; part < parts; ++part) {
    // With both policies, a part for which no thread can be started is read by get().
    others.push_back(std::async(std::launch::async | std::launch::deferred, read_range, file, data, size * part / parts,
                                size * (part + 1) / parts));
  }
  int error = read_range(file, data, 0, size / parts);
  for (std::future<int>& other : others) error = std::max(error, other.get());
  return error;
}

int open_nameless_file() {
  // Unlike /tmp, /var/tmp is seldom held in memory.
  const char* folder = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe)
  return open(folder && *folder != '\0' ? folder : "/var/tmp", O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, S_IRUSR);
}

/// Whether RLIMIT_FSIZE allows a file of this size. A write past that limit would kill the process with a signal.
bool may_have_size(size_t file_bytes) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && file_bytes <= limit.rlim_cur;
}

}  // namespace

PrivatePages::PrivatePages(size_t bytes) {
  void* const address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(address != MAP_FAILED,
          "there is no memory for {} bytes; the option map_weights needs none for a model's file", bytes);
  madvise(address, bytes, MADV_HUGEPAGE);
  data_ = static_cast<char*>(address);
  on_disk_.resize(pages_for(bytes));
}

PrivatePages::~PrivatePages() { munmap(data_, on_disk_.size() * page_size()); }

Bytes PrivatePages::allocate(size_t bytes) {
  auto* const pages = new PrivatePages(bytes);
  return {{pages->data_, bytes}, {pages->data_, PagesOwner{pages}}};
}

PrivatePages* PrivatePages::holding(const Bytes& bytes) {
  const auto* owner = std::get_deleter<PagesOwner>(bytes.owner);
  return owner ? owner->pages : nullptr;
}

Bytes PrivatePages::copy(std::string_view bytes) {
  Bytes result = allocate(bytes.size());
  bytes.copy(holding(result)->data_, bytes.size());
  return result;
}

Bytes PrivatePages::read(int file, const std::filesystem::path& name) {
  struct stat before{};
  struct stat after{};
  fstat(file, &before);
  Bytes result = allocate(before.st_size);
  const int error = read_in_parallel(file, holding(result)->data_, before.st_size);
  fstat(file, &after);
  require(after.st_size == before.st_size && after.st_mtim.tv_sec == before.st_mtim.tv_sec &&
              after.st_mtim.tv_nsec == before.st_mtim.tv_nsec,
          "cannot read {}: it was changed while it was being read", name.string());
  require(error == 0, "cannot read {}: {}", name.string(), std::generic_category().message(error));
  return result;
}

std::vector<PrivatePages::Run> PrivatePages::runs_between(std::vector<std::string_view> kept) const {
  std::erase_if(kept, [](std::string_view bytes) { return bytes.empty(); });
  std::ranges::sort(kept, {}, [](std::string_view bytes) { return bytes.data(); });
  kept.emplace_back(data_ + on_disk_.size() * page_size(), 0);
  std::vector<Run> runs;
  size_t begin = 0;
  for (const std::string_view bytes : kept) {
    const size_t offset = bytes.data() - data_;
    const size_t end = offset / page_size();
    if (end >= begin + pages_for(kLeastRunBytes)) runs.push_back({begin, end});
    begin = std::max(begin, pages_for(offset + bytes.size()));
  }
  return runs;
}

void PrivatePages::keep_only(std::vector<std::string_view> kept, Release how) {
  const std::vector<Run> runs = runs_between(std::move(kept));
  if (how == Release::kMoveToDisk) return move_to_disk(runs);
  // With madvise(MADV_DONTNEED), the kernel would fill the runs again in order to make huge pages.
  for (const auto [begin, end] : runs) {
    char* const address = data_ + begin * page_size();
    const size_t size = (end - begin) * page_size();
    if (mmap(address, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != address) return;
  }
}

void PrivatePages::move_to_disk(std::span<const Run> runs) {
  std::vector<Run> in_memory;
  for (auto [begin, end] : runs) {
    while (begin < end) {
      const auto first = on_disk_.begin() + static_cast<ptrdiff_t>(begin);
      const size_t count = std::find(first, first + static_cast<ptrdiff_t>(end - begin), !*first) - first;
      // Pages that are already on disk may have been read back since, so drop them from memory again.
      if (*first) madvise(data_ + begin * page_size(), count * page_size(), MADV_DONTNEED);
      if (!*first) in_memory.push_back({begin, begin + count});
      begin += count;
    }
  }
  if (in_memory.empty()) return;

  const Descriptor file(open_nameless_file());
  size_t offset = 0;
  for (const auto [begin, end] : in_memory) {
    char* const address = data_ + begin * page_size();
    const size_t size = (end - begin) * page_size();
    if (!may_have_size(offset + size) || !file.write_all({address, size}) ||
        mmap(address, size, PROT_READ, MAP_PRIVATE | MAP_FIXED, file.number(), static_cast<off_t>(offset)) != address) {
      return;
    }
    std::fill_n(on_disk_.begin() + static_cast<ptrdiff_t>(begin), end - begin, true);
    offset += size;
  }
}

}  // namespace fusee
