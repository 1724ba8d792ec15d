find_package(CLI11 REQUIRED)
find_package(spdlog REQUIRED)
find_package(tomlplusplus REQUIRED)

add_executable(psd config_file.cpp flags.cpp log.cpp main.cpp settings.cpp start_report.cpp stop_request.cpp
               variables.cpp)
target_link_libraries(psd PRIVATE tensorhold::owner CLI11::CLI11 spdlog::spdlog tomlplusplus::tomlplusplus)
tensorhold_see_layers(psd core transport)

# Reading flags takes no time however it is compiled, and CLI11 is slow to optimize.
set_source_files_properties(flags.cpp PROPERTIES COMPILE_OPTIONS -O0)
