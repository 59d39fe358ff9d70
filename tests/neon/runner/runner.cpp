// Runs the Replay on its standard input, and writes the ReplayResult to its standard output.
#include <deque>

#include "neon/replay.h"
#include "runtime/code.h"
#include "testing/guarded.h"

namespace fusee::test {
namespace {

constexpr GuardedBuffer::Side kSide = GuardedBuffer::Side::kEnd;

ReplayResult run(const Replay& replay) {
  std::vector<KernelImage> images;
  for (const Replay::Kernel& kernel : replay.kernels)
    images.push_back({"", kernel.bytes, static_cast<size_t>(kernel.entry)});
  const MappedCode code(images);
  std::deque<GuardedBuffer> blocks;
  for (const Replay::Block& block : replay.blocks) {
    blocks.emplace_back(block.size, kSide);
    if (!block.contents.empty()) blocks.back().seal(block.contents);
  }

  KernelFrame frame{.sizes = replay.sizes.data(), .math = math_table()};
  for (const Replay::Launch& launch : replay.launches) {
    std::vector<void*> buffers;
    for (const Replay::Address& address : launch.buffers)
      buffers.push_back(blocks[address.block].bytes().data() + address.offset);
    const GuardedBuffer scratch(launch.scratch_bytes, kSide);
    frame.buffers = buffers.data();
    frame.scratch = scratch.bytes().data();
    // In two shares and backwards, as threads might.
    const int64_t middle = launch.tasks / 2;
    code[launch.kernel](&frame, middle, launch.tasks);
    if (middle > 0) code[launch.kernel](&frame, 0, middle);
    if (frame.fault != 0) return {frame.fault, frame.bad_index};
  }

  ReplayResult result;
  for (size_t i = 0; i < blocks.size(); ++i) {
    invariant(blocks[i].slack_is_untouched(), "a kernel wrote before its buffer");
    result.blocks.emplace_back();
    if (replay.blocks[i].contents.empty()) result.blocks[i].assign(blocks[i].bytes().begin(), blocks[i].bytes().end());
  }
  return result;
}

}  // namespace
}  // namespace fusee::test

int main() {
  try {
    fusee::test::Replay replay;
    transfer(std::cin, replay);
    fusee::test::ReplayResult result = fusee::test::run(replay);
    fusee::test::transfer(std::cout, result);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
