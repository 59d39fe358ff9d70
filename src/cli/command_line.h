// Parses the command line of `fusee`, runs the subcommand and turns its outcome into an exit code.
#pragma once

#include <ostream>
#include <span>

namespace fusee::cli {

inline constexpr int kExitDone = 0;
inline constexpr int kExitCheckFailed = 1;
inline constexpr int kExitBadInput = 2;
inline constexpr int kExitFault = 3;
inline constexpr int kExitInterrupted = 130;

/// Runs the `fusee` program, whose name is the first argument, and returns its exit code. It throws nothing.
int execute(std::span<const char* const> arguments, std::ostream& out, std::ostream& err);

}  // namespace fusee::cli
