#include "fuzz/fuzzer.h"
#include "graph/text.h"
#include "graph/verify.h"

void fusee::test::fuzz(const Bytes& file) {
  const Module module = parse_module(file.view);
  must_hold([&] { verify(module); });
  size_requirements(module.main());
  to_text(module);
}
