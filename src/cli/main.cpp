#include <iostream>

#include "cli/command_line.h"

int main(int argc, char** argv) { return fusee::cli::execute({argv, argv + argc}, std::cout, std::cerr); }
