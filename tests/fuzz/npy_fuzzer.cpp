#include "cli/npy.h"
#include "fuzz/fuzzer.h"
#include "support/error.h"

void fusee::test::fuzz(const Bytes& file) {
  const Tensor tensor = cli::decode_npy(file.view);
  must_hold([&] {
    const Tensor again = cli::decode_npy(cli::encode_npy(tensor));
    invariant(again.dtype == tensor.dtype && again.shape == tensor.shape && again.bytes == tensor.bytes);
  });
}
