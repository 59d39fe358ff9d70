#include "fuzz/fuzzer.h"
#include "import/source/npy.h"
#include "support/error.h"

void fusee::test::fuzz(const Bytes& file) {
  const Tensor tensor = decode_npy(file.view);
  must_hold([&] {
    const Tensor again = decode_npy(encode_npy(tensor));
    invariant(again.dtype == tensor.dtype && again.shape == tensor.shape && again.bytes == tensor.bytes);
  });
}
