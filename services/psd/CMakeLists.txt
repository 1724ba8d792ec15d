find_package(CLI11 REQUIRED)
find_package(spdlog REQUIRED)
find_package(tomlplusplus REQUIRED)
find_package(OpenSSL REQUIRED)

# Debian compiles cpp-httplib into a library. Elsewhere it is one header.
pkg_check_modules(httplib QUIET IMPORTED_TARGET cpp-httplib)
if(NOT httplib_FOUND)
  find_path(httplib_INCLUDE_DIR httplib.h REQUIRED)
  add_library(PkgConfig::httplib INTERFACE IMPORTED)
  target_include_directories(PkgConfig::httplib INTERFACE ${httplib_INCLUDE_DIR})
  target_compile_definitions(PkgConfig::httplib INTERFACE CPPHTTPLIB_OPENSSL_SUPPORT CPPHTTPLIB_USE_POLL)
endif()

add_executable(psd config_file.cpp etcd.cpp etcd_endpoint.cpp etcd_options.cpp flags.cpp log.cpp main.cpp
               settings.cpp start_report.cpp stop_request.cpp variables.cpp)
target_link_libraries(psd PRIVATE tensorhold::owner absl::strings CLI11::CLI11 nlohmann_json::nlohmann_json
                                  OpenSSL::SSL PkgConfig::httplib spdlog::spdlog tomlplusplus::tomlplusplus)
tensorhold_see_layers(psd core transport)

# Reading flags takes no time however it is compiled, and CLI11 is slow to optimize.
set_source_files_properties(flags.cpp PROPERTIES COMPILE_OPTIONS -O0)
