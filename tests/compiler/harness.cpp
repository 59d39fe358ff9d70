#include "compiler/harness.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <deque>

#include "support/error.h"
#include "testing/guarded.h"
#include "testing/tensors.h"

namespace fusee::test {
namespace {

std::string_view crash_note;

std::vector<Tensor> run_once(const Executable& executable, std::span<const Tensor> inputs,
                             std::span<const int64_t> sizes, Threads threads, GuardedBuffer::Side side) {
  std::deque<GuardedBuffer> buffers;
  std::vector<const void*> input_pointers;
  for (const Tensor& input : inputs) {
    buffers.emplace_back(input.bytes.size(), side).seal(input.bytes);
    input_pointers.push_back(buffers.back().bytes().data());
  }
  std::vector<Tensor> outputs;
  std::vector<void*> output_pointers;
  for (const Port& port : executable.program().outputs()) {
    outputs.push_back(Tensor::zeros(port.type.dtype, evaluate(port.type.shape, sizes)));
    output_pointers.push_back(buffers.emplace_back(outputs.back().bytes.size(), side).bytes().data());
  }
  executable.run(sizes, input_pointers, executable.prepare(input_pointers, threads).get(), output_pointers, threads);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const GuardedBuffer& buffer = buffers[inputs.size() + i];
    EXPECT_TRUE(buffer.slack_is_untouched()) << "a kernel wrote outside output " << i;
    outputs[i].bytes.assign(buffer.bytes().begin(), buffer.bytes().end());
  }
  return outputs;
}

/// With each input and output one byte past an aligned address.
std::vector<Tensor> run_misaligned(const Executable& executable, std::span<const Tensor> inputs,
                                   std::span<const int64_t> sizes, Threads threads) {
  std::deque<std::vector<std::byte>> buffers;
  std::vector<const void*> input_pointers;
  for (const Tensor& input : inputs) {
    std::byte* const start = buffers.emplace_back(1 + input.bytes.size()).data() + 1;
    std::ranges::copy(input.bytes, start);
    input_pointers.push_back(start);
  }
  std::vector<Tensor> outputs;
  std::vector<void*> output_pointers;
  for (const Port& port : executable.program().outputs()) {
    outputs.push_back(Tensor::zeros(port.type.dtype, evaluate(port.type.shape, sizes)));
    output_pointers.push_back(buffers.emplace_back(1 + outputs.back().bytes.size()).data() + 1);
  }
  executable.run(sizes, input_pointers, executable.prepare(input_pointers, threads).get(), output_pointers, threads);
  for (size_t i = 0; i < outputs.size(); ++i)
    outputs[i].bytes.assign(buffers[inputs.size() + i].begin() + 1, buffers[inputs.size() + i].end());
  return outputs;
}

}  // namespace

std::vector<Target> runnable_targets() {
  std::vector<Target> targets;
  for (const Isa isa : {Isa::kAvx512, Isa::kAvx2, Isa::kNeon, Isa::kBaseline}) {
    if (host_runs(isa)) targets.push_back(Target::of(isa));
  }
  if (host_runs(Isa::kAvx2)) {
    Target& wide = targets.emplace_back(Target::of(Isa::kAvx2));
    wide.vector_bytes = Target::of(Isa::kAvx512).vector_bytes;
    wide.vector_registers = Target::of(Isa::kAvx512).vector_registers;
  }
  return targets;
}

std::vector<Target> targets_with_dot_products() {
  std::vector<Target> targets = runnable_targets();
  for (const Isa isa : kIsas) {
    if (Target::of(isa).base != isa && host_runs(isa)) targets.push_back(Target::of(isa));
  }
  return targets;
}

std::string describe(const Target& target) {
  return fmt::format("{} with {}-byte vectors", to_string(target.isa), target.vector_bytes);
}

std::vector<Tensor> run_guarded(const Executable& executable, std::span<const Tensor> inputs,
                                std::span<const int64_t> sizes, int threads) {
  std::vector<Tensor> outputs = run_once(executable, inputs, sizes, {.count = threads}, GuardedBuffer::Side::kEnd);
  SCOPED_TRACE("on a later call, with the buffers at other addresses");
  expect_same_bits(run_once(executable, inputs, sizes, {.count = threads}, GuardedBuffer::Side::kStart), outputs);
  expect_same_bits(run_misaligned(executable, inputs, sizes, {.count = threads}), outputs);
  return outputs;
}

CrashNote::CrashNote(std::string note) : note_(std::move(note)) {
  crash_note = note_;
  struct sigaction action{};
  // The handler is then reset, so the fault happens again and ends the process.
  action.sa_flags = SA_RESETHAND;
  action.sa_handler = [](int /*signal*/) { std::ignore = write(STDERR_FILENO, crash_note.data(), crash_note.size()); };
  sigaction(SIGSEGV, &action, &previous_);
}

CrashNote::~CrashNote() { sigaction(SIGSEGV, &previous_, nullptr); }

}  // namespace fusee::test
