#include "support/locked_file.h"

#include <fcntl.h>
#include <sys/file.h>

#include "support/error.h"

namespace fusee {

LockedFile::LockedFile(std::filesystem::path path, int flags) : path(std::move(path)) {
  struct stat named{};
  do {  // Whoever held the lock before may have put another file in its place.
    const int number =
        descriptor.emplace(open(this->path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | flags, 0666)).number();
    check(number >= 0);
    flock(number, LOCK_EX);
    check(fstat(number, &status) == 0);
  } while (stat(this->path.c_str(), &named) != 0 || named.st_ino != status.st_ino);
}

// Closing the file would not release the lock if a forked child has it open too.
LockedFile::~LockedFile() { flock(descriptor->number(), LOCK_UN); }

void LockedFile::check(bool succeeded) const {
  if (!succeeded) fail("cannot write {}: {}", path.string(), std::generic_category().message(errno));
}

}  // namespace fusee
