find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(LLVM REQUIRED CONFIG PATHS /usr/lib/llvm-19 NO_DEFAULT_PATH)

llvm_map_components_to_libnames(llvm_libraries X86CodeGen AArch64CodeGen Object)
add_library(fusee_llvm INTERFACE)
target_include_directories(fusee_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(fusee_llvm INTERFACE ${llvm_libraries})
