include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

add_library(fusee_c_api OBJECT c_api.cpp)
target_include_directories(fusee_c_api PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(fusee_c_api PRIVATE fusee_api_runtime)

# fusee_shared_library(FILE EXPORT SOURCE USES) makes libFILE.so, which other projects know as Fusee::EXPORT.
function(fusee_shared_library file export source uses)
  set(target ${file}_shared)
  add_library(${target} SHARED ${source} $<TARGET_OBJECTS:fusee_c_api>)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file} EXPORT_NAME ${export} SOVERSION 1)
  target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                 $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${target} PRIVATE ${uses})
  # The pool's threads outlive every model, so the library must never be unloaded.
  target_link_options(${target} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
  install(TARGETS ${target} EXPORT FuseeTargets)
endfunction()

if(NOT FUSEE_RUNTIME_ONLY)
  fusee_shared_library(fusee Fusee load_any.cpp fusee_api_compiler)
endif()
fusee_shared_library(fusee_runtime Runtime load_compiled.cpp fusee_api_runtime)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Fusee)
write_basic_package_version_file(FuseeConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT FuseeTargets NAMESPACE Fusee:: FILE FuseeConfig.cmake DESTINATION ${package_folder})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/FuseeConfigVersion.cmake DESTINATION ${package_folder})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/fusee TYPE INCLUDE)
