// Child processes for benchmarks, which can be suspended and which never outlive their parent.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace fusee::bench {

/// A forked process that cleans up if this process is killed. Construct it only while no other thread is running.
class Guardian {
 public:
  /// The clean-up kills the process group `group`, unless that is 0, and removes `folder`, unless that path is empty.
  Guardian(pid_t group, const std::filesystem::path& folder);
  ~Guardian();
  Guardian(const Guardian&) = delete;
  Guardian& operator=(const Guardian&) = delete;

 private:
  pid_t pid_ = 0;
  int lifeline_ = -1;
};

/// A program in its own process group. The whole group is killed when this object is destroyed or this process dies.
class Child {
 public:
  /// The file descriptor on which the child exchanges lines with its parent.
  static constexpr int kChannel = 3;

  struct Setup {
    std::vector<std::string> command;
    std::map<std::string, std::string> variables;  ///< Added to the inherited environment.
    std::filesystem::path log;                     ///< Gets its output. If empty, it inherits our streams.
  };

  /// If the program cannot be started, the child prints why and exits with 127.
  explicit Child(const Setup& setup);
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  void pause() const;
  void resume() const;
  void send(const std::string& line) const;

  struct Reply {
    std::optional<std::string> line;
    /// How the child ended without a reply, such as "exited with 1". Empty after a time-out.
    std::string ending;
  };
  Reply receive(double seconds);

  /// Waits for the child, and returns its exit code, or 128 plus the signal that killed it.
  int wait() const;

 private:
  pid_t pid_ = 0;
  int channel_ = -1;
  std::string received_;
  std::optional<Guardian> guardian_;
};

}  // namespace fusee::bench
