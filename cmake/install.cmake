# What `cmake --install` puts in a prefix, or in the wheel. Either can be moved: all paths are relative.
include(CMakePackageConfigHelpers)

set(libraries tensorhold_client tensorhold_owner)
set(programs psd psctl)

if(SKBUILD)
  set(library_dir tensorhold/lib)
  set(program_dir tensorhold/bin)
else()
  set(library_dir ${CMAKE_INSTALL_LIBDIR})
  set(program_dir ${CMAKE_INSTALL_BINDIR})
endif()

cmake_path(ABSOLUTE_PATH library_dir BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE full_library_dir)
cmake_path(ABSOLUTE_PATH program_dir BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE full_program_dir)
file(RELATIVE_PATH programs_to_libraries ${full_program_dir} ${full_library_dir})
set_target_properties(${libraries} PROPERTIES INSTALL_RPATH "$ORIGIN")
set_target_properties(${programs} PROPERTIES INSTALL_RPATH "$ORIGIN/${programs_to_libraries}")

install(TARGETS ${libraries} EXPORT tensorhold LIBRARY DESTINATION ${library_dir})
install(TARGETS ${programs} RUNTIME DESTINATION ${program_dir})

if(NOT SKBUILD)
  set(package_dir ${library_dir}/cmake/tensorhold)
  install(DIRECTORY include/tensorhold TYPE INCLUDE)

  # The libraries show none of their dependencies, so the exported targets are the whole package.
  install(EXPORT tensorhold NAMESPACE tensorhold:: FILE tensorhold-config.cmake DESTINATION ${package_dir})
  write_basic_package_version_file(tensorhold-config-version.cmake COMPATIBILITY SameMinorVersion)
  install(FILES ${PROJECT_BINARY_DIR}/tensorhold-config-version.cmake DESTINATION ${package_dir})
endif()
