// Races kernels against themselves, alone and beside a busy process, and counts how often a winner is named.
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <csignal>

#include "cpu/backend.h"
#include "graph/text.h"
#include "support/error.h"
#include "tune/race.h"

namespace fusee::tune {
namespace {

constexpr int kTrials = 200;

struct Case {
  std::string_view name;
  std::string_view graph;
};

int count_winners(std::string_view text) {
  const Threads threads{.count = available_cpus()};
  const cpu::Backend backend(Target::of(best_host_isa()), threads.count, {});
  const Schedule chosen = schedule(parse_module(fmt::format("fir 1\n{}\noutput y", text), "case").main(), backend);
  const KernelImage image = backend.generate(chosen.kernels[0]).image;
  const std::unique_ptr<Timer> timer = backend.timer_for(chosen, {}, threads);
  const Contender contender{{{chosen.plan.steps[0], chosen.step_infos.data(), chosen.kernels.data(), &image}}};
  int winners = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const std::unique_ptr<Bench> bench = timer->set_up({contender, contender}, INFINITY);
    invariant(bench->matches(1));
    winners += race(2, [&](int which) { return bench->sample(which); }, [] { return false; }).winner;
  }
  return winners;
}

int count_winners_beside_a_busy_process(std::string_view text) {
  const pid_t child = fork();
  invariant(child >= 0, "cannot start a process");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (volatile uint64_t spins = 0;;) spins = spins + 1;
  }
  const int winners = count_winners(text);
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  return winners;
}

}  // namespace
}  // namespace fusee::tune

int main() {
  using namespace fusee::tune;
  fmt::print("{:<36}{:>8}{:>8}   (winners in {} trials)\n", "kernel", "alone", "busy", kTrials);
  for (const Case& c : {
           Case{"tanh of 256", "x = parameter f32[256]; y = tanh x"},
           Case{"exp of 512 x 512", "x = parameter f32[512, 512]; y = exp x"},
           Case{"matmul 128 x 768 x 768", "a = parameter f32[128, 768]; b = parameter f32[768, 768]; y = matmul a, b"},
           Case{"matmul 16 x 1024 x 8192",
                "a = parameter f32[16, 1024]; b = parameter f32[1024, 8192]; y = matmul a, b"},
       }) {
    const int alone = count_winners(c.graph);
    fmt::print("{:<36}{:>8}{:>8}\n", c.name, alone, count_winners_beside_a_busy_process(c.graph));
  }
}
