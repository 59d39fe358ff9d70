#include "fuzz/fuzzer.h"
#include "import/onnx/proto.h"
#include "support/error.h"

void fusee::test::fuzz(const Bytes& file) {
  const Tensor tensor = onnx::decode_tensor(file);
  invariant(tensor.numel() * size_of(tensor.dtype) == std::ssize(tensor.bytes));
}
