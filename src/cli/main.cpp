#include <csignal>
#include <iostream>

#include "cli/command_line.h"

int main(int argc, char** argv) {
  // A write past the limit on a file's size then fails as one to a full disk does, with an error that names the file.
  std::signal(SIGXFSZ, SIG_IGN);
  return fusee::cli::execute({argv, argv + argc}, std::cout, std::cerr);
}
