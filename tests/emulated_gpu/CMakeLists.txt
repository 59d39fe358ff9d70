# A stand-in for the CUDA driver that interprets PTX. See docs/development/emulated-gpu.md.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(emulated_gpu SHARED ${sources})
target_link_libraries(emulated_gpu PRIVATE Threads::Threads)
# Registers are untyped bytes. The other flags let the loops over a warp's lanes be vectorised, and change no result.
target_compile_options(emulated_gpu PRIVATE -fno-strict-aliasing -ftree-vectorize -fno-math-errno -fno-trapping-math)
# It checks its own accesses, and would be many times slower.
target_compile_options(emulated_gpu PRIVATE -fno-sanitize=all)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" AND NOT CMAKE_CROSSCOMPILING)
  include(CheckCXXSourceRuns)
  check_cxx_source_runs([[
    int main() { return !(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2")); }
  ]] FUSEE_HOST_HAS_AVX2)
  if(FUSEE_HOST_HAS_AVX2)
    target_compile_options(emulated_gpu PRIVATE -mavx2 -mfma -mbmi2)
  endif()
endif()
