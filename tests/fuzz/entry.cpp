#include "fuzz/fuzzer.h"
#include "support/error.h"

void fusee::test::must_hold(const std::function<void()>& check) {
  try {
    check();
  } catch (const Error& error) {
    internal_error(error.what());
  }
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    fusee::test::fuzz({{data, size}});
  } catch (const fusee::Error& error) {
    fusee::invariant(*error.what() != '\0', "an error names no cause");
  }
  return 0;
}
