#pragma once

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace fusee::bench {

/// A process that outlives this one only to clean up, if this one is killed. No other thread may be running.
class Guardian {
 public:
  /// It would kill the process group, unless that is 0, and remove the folder, unless that is empty.
  Guardian(pid_t group, const std::filesystem::path& folder);
  ~Guardian();
  Guardian(const Guardian&) = delete;
  Guardian& operator=(const Guardian&) = delete;

 private:
  pid_t pid_ = 0;
  int lifeline_ = -1;
};

/// A program in a process group of its own, all of which dies with this object, or with this process.
class Child {
 public:
  /// Its end of the lines that it exchanges with us.
  static constexpr int kChannel = 3;

  struct Setup {
    std::vector<std::string> command;
    std::map<std::string, std::string> variables;  ///< Beside our own.
    std::filesystem::path log;                     ///< For all that it prints. If empty, that goes where ours does.
  };

  /// A program that cannot be started says so, and ends with 127.
  explicit Child(const Setup& setup);
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  void pause() const;
  void resume() const;
  void send(const std::string& line) const;

  struct Reply {
    std::optional<std::string> line;
    /// If there is no line, and it has not run out of time: "exited with 1", "was killed by signal 11 (...)".
    std::string ending;
  };
  Reply receive(double seconds);

  /// Returns its exit code, or 128 plus its signal.
  int wait() const;

 private:
  pid_t pid_ = 0;
  int channel_ = -1;
  std::string received_;
  std::optional<Guardian> guardian_;
};

}  // namespace fusee::bench
