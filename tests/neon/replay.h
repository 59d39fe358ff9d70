#pragma once

#include <cstddef>
#include <cstdint>
#include <iostream>
#include <type_traits>
#include <vector>

#include "support/error.h"

// What the tests and the runner, which is built for AArch64, pass each other in files. Both are little-endian.
namespace fusee::test {

/// A call, with every size and offset evaluated.
struct Replay {
  struct Kernel {
    std::vector<std::byte> bytes;
    int64_t entry = 0;
    void fields(auto&& each) { each(bytes, entry); }
  };

  /// An input has its contents, and every other block is poisoned and sent back.
  struct Block {
    int64_t size = 0;
    std::vector<std::byte> contents;
    void fields(auto&& each) { each(size, contents); }
  };

  struct Address {
    int64_t block = 0;
    int64_t offset = 0;
  };

  struct Launch {
    int64_t kernel = 0;
    int64_t tasks = 0;
    int64_t scratch_bytes = 0;
    std::vector<Address> buffers;
    void fields(auto&& each) { each(kernel, tasks, scratch_bytes, buffers); }
  };

  std::vector<int64_t> sizes;
  std::vector<Kernel> kernels;
  std::vector<Block> blocks;
  std::vector<Launch> launches;
  void fields(auto&& each) { each(sizes, kernels, blocks, launches); }
};

struct ReplayResult {
  int64_t fault = 0;
  int64_t bad_index = 0;
  std::vector<std::vector<std::byte>> blocks;
  void fields(auto&& each) { each(fault, bad_index, blocks); }
};

inline void transfer_bytes(std::istream& in, void* data, size_t size) {
  invariant(in.read(static_cast<char*>(data), static_cast<std::streamsize>(size)).good(), "a replay is cut short");
}

inline void transfer_bytes(std::ostream& out, void* data, size_t size) {
  invariant(out.write(static_cast<char*>(data), static_cast<std::streamsize>(size)).good(), "cannot write a replay");
}

/// Reads `value` from an input stream, or writes it to an output stream.
template <class Stream, class T>
void transfer(Stream& stream, T& value) {
  if constexpr (std::is_trivially_copyable_v<T>) {
    transfer_bytes(stream, &value, sizeof(T));
  } else if constexpr (requires { value.size(); }) {
    uint64_t count = value.size();
    transfer(stream, count);
    value.resize(count);
    if constexpr (std::is_trivially_copyable_v<typename T::value_type>) {
      transfer_bytes(stream, value.data(), count * sizeof(value[0]));
    } else {
      for (auto& element : value) transfer(stream, element);
    }
  } else {
    value.fields([&](auto&... field) { (transfer(stream, field), ...); });
  }
}

}  // namespace fusee::test
