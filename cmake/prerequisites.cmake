# Stops with the command that installs the given Debian packages.
function(fusee_missing)
  list(JOIN ARGN " " packages)
  # The leading space keeps CMake from wrapping the line.
  message(FATAL_ERROR " Fusee needs system packages that are missing. Run: sudo apt-get install ${packages}")
endfunction()

# project() would fail on a missing compiler with a page of text, so this file comes before it.
if(NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX} AND NOT CMAKE_TOOLCHAIN_FILE)
  find_program(any_compiler NAMES c++ g++ clang++ NO_CACHE)
  if(NOT any_compiler)
    fusee_missing(g++)
  endif()
endif()
