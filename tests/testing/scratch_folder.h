#pragma once

#include <string>

#include "support/files.h"

namespace fusee::test {

struct ScratchFolder : TemporaryFolder {
  std::string operator/(const std::string& name) const { return path() / name; }
};

}  // namespace fusee::test
