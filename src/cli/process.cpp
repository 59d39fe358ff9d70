#include "cli/process.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/progress_monitor.h"
#include "support/error.h"

namespace fusee::cli {
namespace {

std::vector<char*> pointers_to(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

[[noreturn]] void fail_to_start(const std::string& program, int code) {
  fail("{} is needed for this, and cannot be started: {}", program, std::generic_category().message(code));
}

}  // namespace

Environment own_environment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (equals != std::string_view::npos) environment.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return environment;
}

int run_process(const std::vector<std::string>& command, const Environment& environment) {
  std::vector<std::string> variables;
  for (const auto& [name, value] : environment) variables.push_back(fmt::format("{}={}", name, value));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  const ProgressMonitor monitor;
  pid_t child = 0;
  const int code = posix_spawnp(&child, command[0].c_str(), &actions, nullptr, pointers_to(command).data(),
                                pointers_to(variables).data());
  posix_spawn_file_actions_destroy(&actions);
  if (code != 0) fail_to_start(command[0], code);
  int status = 0;
  while (waitpid(child, &status, 0) < 0) invariant(errno == EINTR, "a child process is lost");
  ProgressMonitor::stop_if_interrupted();
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void replace_process(const std::vector<std::string>& command) {
  execvp(command[0].c_str(), pointers_to(command).data());
  fail_to_start(command[0], errno);
}

}  // namespace fusee::cli
