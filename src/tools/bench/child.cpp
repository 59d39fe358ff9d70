#include "tools/bench/child.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "support/error.h"
#include "support/stopwatch.h"

namespace fusee::bench {
namespace {

void check(bool done) { require(done, "cannot start a process: {}", std::generic_category().message(errno)); }

/// A socket pair whose ends are both closed on exec.
std::array<int, 2> connection() {
  std::array<int, 2> ends{};
  check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0);
  return ends;
}

/// Forks a child in a new process group. Both processes set the group, so that neither continues before it exists.
pid_t fork_a_group() {
  const pid_t pid = fork();
  check(pid >= 0);
  setpgid(pid, pid);
  return pid;
}

void reap(pid_t pid) {
  while (waitpid(pid, nullptr, 0) < 0 && errno == EINTR) {
  }
}

/// Gets the status without reaping the process, so that its id cannot be reused. si_pid is 0 while it runs.
siginfo_t status_of(pid_t pid, int flags) {
  siginfo_t status{};
  while (waitid(P_PID, pid, &status, WEXITED | WNOWAIT | flags) < 0 && errno == EINTR) {
  }
  return status;
}

[[noreturn]] void exec_child(const Child::Setup& setup, int channel, pid_t parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  dup2(fcntl(channel, F_DUPFD_CLOEXEC, Child::kChannel + 1), Child::kChannel);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  if (!setup.log.empty()) {
    dup2(open(setup.log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600), STDOUT_FILENO);
    dup2(STDOUT_FILENO, STDERR_FILENO);
  }
  // The child is not in the terminal's foreground group, and must not be stopped for printing.
  signal(SIGTTOU, SIG_IGN);
  for (const auto& [name, value] : setup.variables)
    setenv(name.c_str(), value.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
  std::vector<char*> words;
  for (const std::string& word : setup.command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  execvp(words[0], words.data());
  std::fprintf(stderr, "fusee: %s cannot be started: %s\n", words[0],
               std::strerror(errno));  // NOLINT(concurrency-mt-unsafe)
  _exit(127);
}

}  // namespace

Guardian::Guardian(pid_t group, const std::filesystem::path& folder) {
  const auto [ours, theirs] = connection();
  pid_ = fork_a_group();
  if (pid_ != 0) {
    close(theirs);
    lifeline_ = ours;
    return;
  }
  // The guardian must not keep open other guardians' lifelines, or a pipe whose end another process waits for.
  dup2(theirs, STDIN_FILENO);
  constexpr long kCloseRange = 436;  // The same on every architecture. glibc 2.28 has no name for it, nor closefrom().
  if (syscall(kCloseRange, STDIN_FILENO + 1, ~0U, 0) != 0) {
    for (long number = sysconf(_SC_OPEN_MAX); number-- > STDIN_FILENO + 1;) close(static_cast<int>(number));
  }
  for (char byte = 0; read(STDIN_FILENO, &byte, 1) < 0 && errno == EINTR;) {
  }
  if (group != 0) kill(-group, SIGKILL);
  // A process that is still dying may add a file, so the removal is retried.
  std::error_code error;
  for (int attempt = 0; !folder.empty() && attempt < 20 && (attempt == 0 || error); ++attempt) {
    usleep(50'000);
    std::filesystem::remove_all(folder, error);
  }
  _exit(0);
}

Guardian::~Guardian() {
  kill(pid_, SIGKILL);
  reap(pid_);
  close(lifeline_);
}

Child::Child(const Setup& setup) {
  const auto [ours, theirs] = connection();
  const pid_t parent = getpid();
  pid_ = fork_a_group();
  if (pid_ == 0) exec_child(setup, theirs, parent);
  close(theirs);
  channel_ = ours;
  guardian_.emplace(pid_, "");
}

Child::~Child() {
  kill(-pid_, SIGKILL);
  guardian_.reset();
  reap(pid_);
  close(channel_);
}

void Child::pause() const { kill(-pid_, SIGSTOP); }
void Child::resume() const { kill(-pid_, SIGCONT); }

// Errors are ignored: if the child has ended, receive() reports that.
void Child::send(const std::string& line) const {
  ::send(channel_, (line + "\n").data(), line.size() + 1, MSG_NOSIGNAL);
}

Child::Reply Child::receive(double seconds) {
  constexpr int kPollMilliseconds = 100;
  for (const Stopwatch waiting; waiting.seconds() < seconds;) {
    // The child's own children may keep the channel open after it has ended, so its status is polled too.
    const siginfo_t status = status_of(pid_, WNOHANG);
    pollfd wanted{.fd = channel_, .events = POLLIN};
    std::array<char, 4096> bytes{};
    const ssize_t count = poll(&wanted, 1, kPollMilliseconds) > 0 ? read(channel_, bytes.data(), bytes.size()) : -1;
    if (count > 0) received_.append(bytes.data(), count);
    if (const size_t end = received_.find('\n'); end != std::string::npos) {
      Reply reply{received_.substr(0, end)};
      received_.erase(0, end + 1);
      return reply;
    }
    if (count > 0) continue;
    if (status.si_pid != 0 && status.si_code == CLD_EXITED)
      return {.ending = fmt::format("exited with {}", status.si_status)};
    if (status.si_pid != 0)  // NOLINTNEXTLINE(concurrency-mt-unsafe)
      return {.ending = fmt::format("was killed by signal {} ({})", status.si_status, strsignal(status.si_status))};
    usleep(1000);
  }
  return {};
}

int Child::wait() const {
  const siginfo_t status = status_of(pid_, 0);
  return status.si_code == CLD_EXITED ? status.si_status : 128 + status.si_status;
}

}  // namespace fusee::bench
