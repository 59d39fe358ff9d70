# All but main() is a library, which the tests and the Python extension link too.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(fusee_commands STATIC ${sources})
target_compile_definitions(fusee_commands PRIVATE FUSEE_VERSION="${PROJECT_VERSION}")
target_link_libraries(fusee_commands PUBLIC fusee_api_compiler fusee_tools_bench fusee_tools_gate fusee_tools_trace
                      PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)

# In a wheel the command is a script that calls the extension, so that the two share one copy of the compiler.
if(NOT SKBUILD)
  add_executable(fusee_cli main.cpp)
  set_target_properties(fusee_cli PROPERTIES OUTPUT_NAME fusee)
  target_link_libraries(fusee_cli PRIVATE fusee_commands)
  install(TARGETS fusee_cli)
endif()
