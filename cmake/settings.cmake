set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

find_program(FUSEE_CCACHE ccache)
if(FUSEE_CCACHE)
  # With these two settings, checkouts in different folders share cache entries, even those with debug information.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${FUSEE_CCACHE})
endif()

# Not the faster lld: it keeps the unwind entries of empty functions, which GCC's cold clones and LLVM's libraries have.
# Such an entry hides that of the next function, and an exception that passes through that one aborts the process.
add_link_options(-fuse-ld=bfd)
# This drops the unused parts of LLVM, and with them its need for Z3 at run time.
add_link_options(LINKER:--gc-sections LINKER:--as-needed)

# The interpreter is the reference for rounding, so the host compiler must not fuse a multiply with an add.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare -ffp-contract=off)
if(FUSEE_SANITIZE)
  add_compile_options(-fsanitize=${FUSEE_SANITIZE} -fno-sanitize-recover=all -g1 -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${FUSEE_SANITIZE})
  # The build takes longer than the tests, so only a fuzzer is optimised throughout.
  if(FUSEE_SANITIZE MATCHES "fuzzer")
    add_compile_options(-O1)
  else()
    add_compile_options(-O0)
  endif()
  # This check reads the bytes before a function, and a kernel may start its mapping.
  add_compile_options($<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
endif()

# fusee_library(import/aten USES...) makes the target fusee_import_aten from the sources in src/import/aten.
function(fusee_library folder)
  string(REPLACE "/" "_" name "fusee_${folder}")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${folder}/*.cpp)
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} PUBLIC ${ARGN})
  if(FUSEE_SANITIZE MATCHES "address" AND folder MATCHES "^(shape|graph)$")
    target_compile_options(${name} PRIVATE -O1) # The tests spend most of their time here.
  endif()
endfunction()
