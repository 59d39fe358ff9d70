#include "support/bytes.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "support/descriptor.h"
#include "support/files.h"
#include "support/private_pages.h"

namespace fusee {

Bytes Bytes::of_file(const std::filesystem::path& path, FileAccess access) {
  std::error_code ignored;
  const Descriptor file(std::filesystem::is_regular_file(path, ignored) ? open(path.c_str(), O_RDONLY | O_CLOEXEC)
                                                                        : -1);
  struct stat status{};
  const size_t size = fstat(file.number(), &status) == 0 ? status.st_size : 0;
  // read_file() handles pipes and empty files, and reports why a file cannot be read.
  if (size == 0) return of(read_file(path));
  void* const address =
      access == FileAccess::kMap ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0) : MAP_FAILED;
  if (address == MAP_FAILED) return PrivatePages::read(file.number(), path);
  return {{static_cast<const char*>(address), size}, {address, [size](void* start) { munmap(start, size); }}};
}

Bytes Bytes::of(std::string text) {
  constexpr size_t kLeastForPages = size_t{256} << 10;
  if (text.size() >= kLeastForPages) return PrivatePages::copy(text);
  const auto owner = std::make_shared<const std::string>(std::move(text));
  return {*owner, owner};
}

}  // namespace fusee
