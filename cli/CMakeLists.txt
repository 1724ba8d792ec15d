find_package(CLI11 REQUIRED)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(psctl ${sources})
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/layers/cli)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/layers/cli/cli SYMBOLIC)
target_link_libraries(psctl PRIVATE tensorhold::client CLI11::CLI11 nlohmann_json::nlohmann_json PkgConfig::libzip)
tensorhold_see_layers(psctl core tensor transport protocol rref client cli) # for file formats, objects' specs and staged imports

# Reading flags takes no time however it is compiled, and CLI11 is slow to optimize.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)
