#include "tune/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "shape/integer.h"
#include "support/error.h"
#include "support/hash.h"

namespace fusee::tune {
namespace {

namespace fs = std::filesystem;

constexpr std::array<char, 8> kMagic{'f', 'u', 's', 'e', 'e', 'c', '0', '1'};
constexpr size_t kNameLength = 16;
constexpr int64_t kBlockBytes = 4096;
/// The length of this file is the number of blocks in use, so that a save need not list the folder.
constexpr const char* kTally = "tally";

struct Header {
  std::array<char, 8> magic = kMagic;
  Key key = 0;
  uint64_t checksum = 0;
  bool operator==(const Header&) const = default;
};

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const fs::path& path, int flags)
      : number_(open(path.c_str(), flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, S_IRUSR | S_IWUSR)) {}
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int get() const { return number_; }
  bool write(std::string_view bytes) const { return ::write(number_, bytes.data(), bytes.size()) == std::ssize(bytes); }

  /// Empty unless it is a plain file that only this user can write.
  std::optional<int64_t> trusted_size() const {
    struct stat status{};
    const bool trusted = fstat(number_, &status) == 0 && S_ISREG(status.st_mode) && status.st_uid == geteuid() &&
                         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
    return trusted ? std::optional(status.st_size) : std::nullopt;
  }

 private:
  int number_;
};

std::string name_of(Key key) { return fmt::format("{:016x}", key); }

struct Entry {
  fs::path path;
  int64_t bytes = 0;
  std::pair<int64_t, int64_t> used;
};

/// Lists the cache's entries, including partial files that a killed process has left.
std::vector<Entry> entries_in(const fs::path& folder) {
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator at(folder, error), end; at != end; at.increment(error)) {
    const std::string stem = at->path().stem();
    struct stat status{};
    if (stem.size() != kNameLength || stem.find_first_not_of("0123456789abcdef") != std::string::npos ||
        lstat(at->path().c_str(), &status) != 0) {
      continue;
    }
    entries.push_back(
        {at->path(), round_up_to(status.st_size, kBlockBytes), {status.st_mtim.tv_sec, status.st_mtim.tv_nsec}});
  }
  return entries;
}

bool make_private_folder(const fs::path& folder) {
  std::error_code ignored;
  if (fs::create_directories(folder.parent_path(), ignored)) chmod(folder.parent_path().c_str(), S_IRWXU);
  mkdir(folder.c_str(), S_IRWXU);
  struct stat status{};
  return stat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid();
}

}  // namespace

DiskCache::DiskCache(const fs::path& cache_folder, int64_t most_bytes, std::string_view salt)
    : folder_(folder_in(cache_folder)), most_bytes_(cache_folder.empty() ? 0 : most_bytes), salt_(hash_text(salt)) {}

Key DiskCache::key_of(std::string_view description) const { return hash_combine(salt_, hash_text(description)); }

std::optional<std::string> DiskCache::load(Key key) const {
  if (!enabled()) return std::nullopt;
  const Descriptor file(folder_ / name_of(key), O_RDONLY);
  const int64_t size = file.trusted_size().value_or(0);
  if (std::cmp_less(size, sizeof(Header)) || size > most_bytes_) return std::nullopt;
  Header header;
  std::string bytes(size - sizeof header, '\0');
  if (read(file.get(), &header, sizeof header) != sizeof header ||
      read(file.get(), bytes.data(), bytes.size()) != std::ssize(bytes) ||
      header != Header{.key = key, .checksum = hash_text(bytes)}) {
    return std::nullopt;
  }
  futimens(file.get(), nullptr);
  return bytes;
}

void DiskCache::save(Key key, std::string_view bytes) const {
  const Header header{.key = key, .checksum = hash_text(bytes)};
  const auto size = static_cast<int64_t>(sizeof header + bytes.size());
  if (size > most_bytes_ / 2 || !make_private_folder(folder_)) return;
  const fs::path target = folder_ / name_of(key);
  std::string partial = target.string() + ".XXXXXX";
  const Descriptor file(mkostemp(partial.data(), O_CLOEXEC));
  if (file.get() < 0) return;
  const bool saved = file.write({reinterpret_cast<const char*>(&header), sizeof header}) && file.write(bytes) &&
                     std::rename(partial.c_str(), target.c_str()) == 0;
  if (saved) return count(size);
  unlink(partial.c_str());
}

void DiskCache::count(int64_t bytes) const {
  const Descriptor tally(folder_ / kTally, O_WRONLY | O_APPEND | O_CREAT);
  const int64_t before = tally.trusted_size().value_or(0) * kBlockBytes;
  // An empty tally may have been deleted and created again, so it is not trusted.
  if (before > 0 && before + round_up_to(bytes, kBlockBytes) <= most_bytes_ &&
      tally.write(std::string(ceil_quotient(bytes, kBlockBytes), '\0'))) {
    return;
  }
  std::vector<Entry> entries = entries_in(folder_);
  std::ranges::sort(entries, {}, &Entry::used);
  int64_t total = 0;
  for (const Entry& entry : entries) total += entry.bytes;
  const int64_t kept = total > most_bytes_ ? most_bytes_ / 4 * 3 : total;
  for (const Entry& entry : entries) {
    if (total > kept && unlink(entry.path.c_str()) == 0) total -= entry.bytes;
  }
  if (ftruncate(tally.get(), total / kBlockBytes) != 0) unlink((folder_ / kTally).c_str());
}

DiskCache::Contents DiskCache::contents(const fs::path& cache_folder) {
  Contents contents;
  for (const Entry& entry : entries_in(folder_in(cache_folder))) {
    ++contents.entries;
    contents.bytes += entry.bytes;
  }
  return contents;
}

void DiskCache::clear(const fs::path& cache_folder) {
  const fs::path folder = folder_in(cache_folder);
  std::error_code error;
  for (const Entry& entry : entries_in(folder)) {
    fs::remove(entry.path, error);
    require(!error, "cannot remove {}: {}", entry.path.string(), error.message());
  }
  fs::remove(folder / kTally, error);
  rmdir(folder.c_str());
}

}  // namespace fusee::tune
