// Runs other programs in the foreground, on the user's terminal. Benchmark workers, which must be suspended and killed
// as a group, use tools/bench/child.h.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace fusee::cli {

using Environment = std::map<std::string, std::string>;

Environment own_environment();

/// Runs a program from PATH, and returns its exit code, or 128 plus the signal that killed it. All its output goes to
/// our standard error. Throws an Error if it cannot be started, and Interrupted if Ctrl-C was pressed meanwhile.
int run_process(const std::vector<std::string>& command, const Environment& environment);

/// Replaces this process with the program, or throws an Error.
[[noreturn]] void replace_process(const std::vector<std::string>& command);

}  // namespace fusee::cli
