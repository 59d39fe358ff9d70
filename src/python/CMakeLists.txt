# scikit-build-core names the last component when it is asked for an abi3 wheel.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)
set(FUSEE_EXTENSION_DIR ${PROJECT_SOURCE_DIR}/python/fusee CACHE PATH "Where the Python extensions are written")

# fusee_extension(NAME ARGS...) makes the target fusee_NAME, which is the module fusee._NAME.
function(fusee_extension name)
  set(target fusee_${name})
  nanobind_add_module(${target} NB_STATIC NB_SUPPRESS_WARNINGS NB_DOMAIN ${target} NOMINSIZE ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME _${name})
  # Triton and Numba load an LLVM of their own, which must not meet ours.
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL
                      LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  if(SKBUILD)
    install(TARGETS ${target} LIBRARY DESTINATION fusee)
  else()
    set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${FUSEE_EXTENSION_DIR})
  endif()
endfunction()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
fusee_extension(native STABLE_ABI ${sources})
target_link_libraries(fusee_native PRIVATE fusee_commands fusee_import_aten)

# capture/frame_slots.cpp knows the frames of these releases. On any other, fusee.jit warns and runs in eager.
if(Python_VERSION VERSION_LESS 3.16)
  file(GLOB sources CONFIGURE_DEPENDS capture/*.cpp)
  fusee_extension(capture ${sources} torch_api.cpp)
  target_link_libraries(fusee_capture PRIVATE fusee_support)
  add_dependencies(fusee_native fusee_capture)
endif()
