#include "neon/emulator.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <fstream>

#include "neon/replay.h"
#include "plan/abi.h"
#include "runtime/sized_plan.h"
#include "testing/scratch_folder.h"

namespace fusee::test {
namespace {

/// Appends the steps of a plan that reads the blocks `inputs`, with new blocks for its outputs and its arena.
/// Returns the blocks of the outputs.
std::vector<int64_t> append(Replay& replay, const Plan& plan, const std::vector<int64_t>& inputs) {
  const SizedPlan sized(plan, replay.sizes);
  const auto new_block = [&](int64_t size) {
    replay.blocks.push_back({size});
    return std::ssize(replay.blocks) - 1;
  };
  std::vector<int64_t> outputs;
  for (const Port& port : plan.outputs) outputs.push_back(new_block(port.type.bytes().evaluate(replay.sizes)));
  const int64_t arena = new_block(sized.arena_bytes);
  for (const SizedPlan::Launch& launch : sized.launches) {
    Replay::Launch& flat = replay.launches.emplace_back(Replay::Launch{
        launch.step->kernel, launch.tasks, aligned_bytes(launch.step->scratch_bytes.evaluate(replay.sizes))});
    for (const auto& [space, index, offset] :
         std::span(sized.addresses).subspan(launch.first_address, launch.step->buffers.size())) {
      const int64_t block =
          space == Location::Space::kArena ? arena : (space == Location::Space::kInput ? inputs : outputs)[index];
      flat.buffers.push_back({block, offset});
    }
  }
  return outputs;
}

/// The oldest core that has the ISA, so that an instruction from a later extension is caught.
std::string core_for(Isa isa) {
  if (isa == Isa::kNeonI8mm) return "max";
  return isa == Isa::kNeonDot ? "cortex-a76" : "cortex-a53";
}

ReplayResult run_under_qemu(Replay& replay, Isa isa) {
  const ScratchFolder folder;
  const std::string request = folder / "request";
  const std::string reply = folder / "reply";
  {
    std::ofstream file(request, std::ios::binary);
    transfer(file, replay);
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, request.c_str(), O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, reply.c_str(), O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR);
  std::array<std::string, 4> words{FUSEE_QEMU, "-cpu", core_for(isa), FUSEE_NEON_RUNNER};
  std::array<char*, 5> arguments{words[0].data(), words[1].data(), words[2].data(), words[3].data(), nullptr};
  pid_t child = 0;
  const int error = posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  int status = 0;
  require(error == 0 && waitpid(child, &status, 0) == child, "cannot start {}", words[0]);
  require(status == 0, "the runner ended with the status {:#x}", status);

  ReplayResult result;
  std::ifstream file(reply, std::ios::binary);
  transfer(file, result);
  return result;
}

}  // namespace

bool can_emulate() { return !std::string_view(FUSEE_NEON_RUNNER).empty(); }

std::vector<Tensor> emulate(const Program& program, std::span<const Tensor> inputs, std::span<const int64_t> sizes) {
  check_sizes(program.requirements, program.symbols, sizes);
  Replay replay{{sizes.begin(), sizes.end()}};
  for (const KernelImage& image : program.kernels)
    replay.kernels.push_back({image.bytes, static_cast<int64_t>(image.entry)});
  std::vector<int64_t> blocks;
  for (const Tensor& input : inputs) {
    blocks.push_back(std::ssize(replay.blocks));
    replay.blocks.push_back({std::ssize(input.bytes), input.bytes});
  }
  for (const int64_t prepared : append(replay, program.prepare, blocks)) blocks.push_back(prepared);
  blocks = append(replay, program.run, blocks);

  const ReplayResult result = run_under_qemu(replay, program.isa);
  require<IndexError>(result.fault != static_cast<int64_t>(Fault::kBadIndex), "bad index {}", result.bad_index);
  require<ZeroDivisionError>(result.fault != static_cast<int64_t>(Fault::kZeroDivisor), "integer division by zero");
  require(result.fault != static_cast<int64_t>(Fault::kBadValue), "a value is outside the allowed range");
  std::vector<Tensor> outputs;
  for (const Port& port : program.outputs()) {
    outputs.push_back({port.type.dtype, evaluate(port.type.shape, sizes), result.blocks[blocks[outputs.size()]]});
  }
  return outputs;
}

}  // namespace fusee::test
