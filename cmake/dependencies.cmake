# Finds everything that the build needs, and names all that is missing in one line.
set(missing_packages "")

# fusee_find(DEBIAN_PACKAGE NAME ARGS...) is find_package(NAME ARGS...), but only notes a failure.
macro(fusee_find debian_package name)
  find_package(${name} ${ARGN} QUIET)
  if(NOT ${name}_FOUND)
    list(APPEND missing_packages ${debian_package})
  endif()
endmacro()

find_package(Threads REQUIRED)
fusee_find(libfmt-dev fmt)
fusee_find(libcli11-dev CLI11)
fusee_find(nlohmann-json3-dev nlohmann_json)
fusee_find(libsqlite3-dev SQLite3 3.37)
find_path(FUSEE_XXHASH xxhash.h)
if(NOT FUSEE_XXHASH)
  list(APPEND missing_packages libxxhash-dev)
endif()
include(${CMAKE_CURRENT_LIST_DIR}/llvm.cmake)

if(FUSEE_TESTS)
  fusee_find("libgtest-dev;libgmock-dev" GTest)
  if(GTest_FOUND AND NOT TARGET GTest::gmock)
    list(APPEND missing_packages libgmock-dev)
  endif()
endif()

if(FUSEE_PYTHON)
  if(NOT Python_EXECUTABLE AND EXISTS ${PROJECT_SOURCE_DIR}/.venv/bin/python)
    set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/.venv/bin/python)
  endif()
  fusee_find(python3-dev Python 3.11 COMPONENTS Interpreter Development.Module)
endif()

if(missing_packages)
  fusee_missing(${missing_packages})
endif()
