#include "support/bytes.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/files.h"

namespace fusee {

Bytes Bytes::of_file(const std::filesystem::path& path) {
  std::error_code ignored;
  const int file = std::filesystem::is_regular_file(path, ignored) ? open(path.c_str(), O_RDONLY | O_CLOEXEC) : -1;
  struct stat status{};
  const size_t size = file >= 0 && fstat(file, &status) == 0 ? status.st_size : 0;
  void* const address = size > 0 ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0) : MAP_FAILED;
  if (file >= 0) close(file);
  // This serves a pipe and an empty file, and gives the reason for one that cannot be read.
  if (address == MAP_FAILED) return of(read_file(path));
  return {{static_cast<const char*>(address), size}, {address, [size](void* start) { munmap(start, size); }}};
}

Bytes Bytes::of(std::string text) {
  const auto owner = std::make_shared<const std::string>(std::move(text));
  return {*owner, owner};
}

}  // namespace fusee
