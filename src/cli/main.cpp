// The entry point of the `fusee` program.
#include <csignal>
#include <iostream>

#include "cli/command_line.h"

int main(int argc, char** argv) {
  // With this signal ignored, a write past the file size limit fails like one to a full disk, with an error that names
  // the file.
  std::signal(SIGXFSZ, SIG_IGN);
  return fusee::cli::execute({argv, argv + argc}, std::cout, std::cerr);
}
