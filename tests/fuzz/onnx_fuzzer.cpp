#include "fuzz/fuzzer.h"
#include "graph/verify.h"
#include "import/onnx/source.h"
#include "support/files.h"

void fusee::test::fuzz(const Bytes& file) {
  // The only external data that a model can reach.
  static const TemporaryFolder kFolder;
  [[maybe_unused]] static const bool kWritten =
      (write_file(kFolder.path() / "weights.bin", std::string(4096, 1)), true);

  const std::unique_ptr<const Source> source = onnx::open(file, kFolder.path() / "model.onnx");
  const Imported imported = source->import({hints_of(source->inputs().symbols)});
  must_hold([&] { verify(imported.module); });
}
