find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(absl REQUIRED)
find_package(cppzmq REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
find_package(prometheus-cpp REQUIRED)

find_package(CapnProto REQUIRED)
if(CapnProto_VERSION VERSION_LESS 1.0.1 AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13) # g++ or Clang
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-include${PROJECT_SOURCE_DIR}/tools/capnp_fix.h>)
endif()

# prometheus-cpp's own server, which rests on civetweb, cannot answer 503. Debian's prometheus-cpp brings this
# target along, and conda-forge's keeps its civetweb to itself.
if(NOT TARGET civetweb::civetweb)
  find_path(civetweb_INCLUDE_DIR civetweb.h REQUIRED)
  find_library(civetweb_LIBRARY civetweb REQUIRED)
  add_library(civetweb::civetweb UNKNOWN IMPORTED)
  set_target_properties(civetweb::civetweb PROPERTIES
    IMPORTED_LOCATION ${civetweb_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${civetweb_INCLUDE_DIR})
endif()
