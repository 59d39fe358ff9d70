# A project of its own, for an installed Fusee: cmake -B build -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
project(EmbedFusee LANGUAGES C CXX)
find_package(Fusee REQUIRED)

add_executable(compile_and_run compile_and_run.cpp)
target_compile_features(compile_and_run PRIVATE cxx_std_17)
target_link_libraries(compile_and_run PRIVATE Fusee::Fusee)

add_executable(run_compiled run_compiled.c)
target_link_libraries(run_compiled PRIVATE Fusee::Runtime)

add_executable(branch_session branch_session.cpp)
target_compile_features(branch_session PRIVATE cxx_std_17)
target_link_libraries(branch_session PRIVATE Fusee::Fusee)

add_executable(run_session run_session.c)
target_link_libraries(run_session PRIVATE Fusee::Runtime)
