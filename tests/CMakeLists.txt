option(TENSORHOLD_FUZZ "Build the libFuzzer targets in place of the tests; needs Clang" OFF)
add_subdirectory(fuzz)
if(TENSORHOLD_FUZZ)
  return()
endif()

find_package(GTest REQUIRED)
include(GoogleTest)

add_custom_target(test_programs) # all that CTest runs in a build without mutants

# tensorhold_test(<name> SOURCES ... LIBRARIES ...) makes bin/<name>_test, and hands its tests to CTest.
function(tensorhold_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name}_test ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE ${arg_LIBRARIES} GTest::gmock_main)
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  # Test bodies gain nothing from the optimizer, and take twice as long to compile with it.
  target_compile_options(${name}_test PRIVATE -O0)
  add_dependencies(test_programs ${name}_test)
  # Only to end a hang. The longest test, the seeds of failovers, takes about 6 minutes.
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 1800)
endfunction()

# Makes the program `name` from a copy of `file` that has `without` in place of `safeguard`. The linker takes
# that copy in place of the library's.
function(tensorhold_mutant name file safeguard without)
  if(NOT file IN_LIST TENSORHOLD_REPLACEABLE_SOURCES)
    message(FATAL_ERROR "the mutant ${name} replaces ${file}; add that to the list in cmake/layers.cmake")
  endif()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${file})
  file(READ ${PROJECT_SOURCE_DIR}/${file} source)
  string(REPLACE "${safeguard}" "${without}" mutated "${source}")
  if(mutated STREQUAL source)
    message(FATAL_ERROR "${file} no longer has `${safeguard}`; update the mutant ${name}")
  endif()
  set(copy ${CMAKE_CURRENT_BINARY_DIR}/generated/${name}.cpp)
  file(CONFIGURE OUTPUT ${copy} CONTENT "@mutated@" @ONLY)

  add_executable(${name} ${copy})
  target_compile_options(${name} PRIVATE -w)
endfunction()

foreach(folder IN ITEMS core tensor device transport protocol rref services sim cluster bench)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()
