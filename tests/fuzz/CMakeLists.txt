# fusee_fuzzer(onnx USES...) makes the program fuzz_onnx from onnx_fuzzer.cpp.
function(fusee_fuzzer name)
  add_executable(fuzz_${name} ${name}_fuzzer.cpp entry.cpp)
  target_include_directories(fuzz_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endfunction()

fusee_fuzzer(fir fusee_graph)
fusee_fuzzer(fusee fusee_plan)
fusee_fuzzer(npy fusee_graph)
fusee_fuzzer(onnx fusee_import_onnx)
fusee_fuzzer(pb fusee_import_onnx)
fusee_fuzzer(pt2 fusee_import_pt2 nlohmann_json::nlohmann_json)
# The library that holds this file needs LLVM.
target_sources(fuzz_npy PRIVATE ${PROJECT_SOURCE_DIR}/src/cli/npy.cpp)
target_sources(fuzz_fir PRIVATE mutator.cpp text_mutator.cpp)
target_sources(fuzz_onnx PRIVATE mutator.cpp protobuf_mutator.cpp)
target_sources(fuzz_pt2 PRIVATE mutator.cpp json_mutator.cpp)
target_include_directories(fuzz_onnx SYSTEM PRIVATE ${FUSEE_PROTOZERO})

add_executable(write_seeds write_seeds.cpp)
target_link_libraries(write_seeds PRIVATE fusee_testing fusee_plan)
