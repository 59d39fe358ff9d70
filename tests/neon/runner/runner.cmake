# Cross-compiles the program that runs NEON kernels under qemu, and tells test_neon where both are.
find_program(FUSEE_QEMU NAMES qemu-aarch64 qemu-aarch64-static)
find_program(FUSEE_AARCH64_CXX aarch64-linux-gnu-g++)

set(runner "")
if(FUSEE_QEMU AND FUSEE_AARCH64_CXX)
  set(runner ${CMAKE_CURRENT_BINARY_DIR}/neon_runner)
  set(src ${PROJECT_SOURCE_DIR}/src)
  set(runner_sources ${CMAKE_CURRENT_LIST_DIR}/runner.cpp ${CMAKE_CURRENT_SOURCE_DIR}/testing/guarded.cpp
                     ${src}/runtime/code.cpp ${src}/runtime/pages.cpp ${src}/runtime/perf_map.cpp
                     ${src}/support/error.cpp)
  set(runner_objects "")
  foreach(source ${runner_sources})
    get_filename_component(stem ${source} NAME_WE)
    set(object ${runner}_${stem}.o)
    # fmt may sit among the host's own headers, so its folder is searched last.
    add_custom_command(
      OUTPUT ${object}
      COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${FUSEE_AARCH64_CXX} -std=c++20 -O1 -DFMT_HEADER_ONLY -I${src}
              -I${CMAKE_CURRENT_SOURCE_DIR}
              "-idirafter$<JOIN:$<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>,;-idirafter>"
              -MD -MF ${object}.d -c ${source} -o ${object}
      DEPENDS ${source}
      DEPFILE ${object}.d
      COMMAND_EXPAND_LISTS VERBATIM)
    list(APPEND runner_objects ${object})
  endforeach()
  add_custom_command(OUTPUT ${runner} COMMAND ${FUSEE_AARCH64_CXX} -static ${runner_objects} -o ${runner}
                     DEPENDS ${runner_objects} VERBATIM)
  add_custom_target(neon_runner_program DEPENDS ${runner})
  add_dependencies(test_neon neon_runner_program)
endif()
target_compile_definitions(test_neon PRIVATE FUSEE_QEMU="${FUSEE_QEMU}" FUSEE_NEON_RUNNER="${runner}")
set_tests_properties(test_neon PROPERTIES SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]")
