#include "support/error.h"

namespace fusee {

void internal_error(std::string_view what, const char* file, int line) {
  std::string_view path = file;
  path.remove_prefix(path.find_last_of('/') + 1);
  throw InternalError(fmt::format("a fault in Fusee: {} ({}:{})", what, path, line));
}

}  // namespace fusee
