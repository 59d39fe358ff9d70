#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

#include "support/error.h"

namespace fusee::test {

/// A new, empty folder that is removed with its contents.
class ScratchFolder {
 public:
  ScratchFolder() { invariant(mkdtemp(path_.data()) != nullptr, "cannot make a temporary folder"); }
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "fusee-test-XXXXXX";
};

}  // namespace fusee::test
