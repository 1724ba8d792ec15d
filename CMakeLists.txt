cmake_minimum_required(VERSION 3.25)

file(STRINGS include/tensorhold/version.h version_line REGEX "kVersion")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(tensorhold VERSION ${version} LANGUAGES C CXX) # Cap'n Proto's package needs C

option(TENSORHOLD_TESTS "Build the tests and benchmarks" OFF)
option(TENSORHOLD_PYTHON "Build the Python extension" OFF)
option(TENSORHOLD_WERROR "Treat warnings as errors" OFF)
set(TENSORHOLD_CUDA AUTO CACHE STRING "Build the CUDA backend: ON, OFF, or AUTO if the toolkit is there")
set(TENSORHOLD_SANITIZE "" CACHE STRING "Sanitizers: address,undefined or thread")

include(GNUInstallDirs)
include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)
include(cmake/cuda.cmake)
include(cmake/layers.cmake)

# Bottom up: each layer sees only those before it.
add_subdirectory(core)
add_subdirectory(tensor)
add_subdirectory(transport)
add_subdirectory(protocol)
add_subdirectory(rref)
add_subdirectory(storage)
add_subdirectory(client)
add_subdirectory(services)
add_subdirectory(cli)
add_subdirectory(sdk)

include(cmake/install.cmake)

if(TENSORHOLD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
