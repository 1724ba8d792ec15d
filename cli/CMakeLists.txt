find_package(CLI11 REQUIRED)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)

add_executable(psctl
  alter.cpp backups.cpp batches.cpp bench.cpp checkpoints.cpp command_line.cpp completion.cpp confirm.cpp export.cpp
  export_table.cpp finite_check.cpp flag_values.cpp import.cpp import_set.cpp import_table.cpp input_file.cpp keygen.cpp
  keys.cpp leases.cpp listing.cpp main.cpp mapped_file.cpp members.cpp named_object.cpp npz.cpp objects.cpp output.cpp
  output_file.cpp progress.cpp recipes.cpp references.cpp screen.cpp selection.cpp settings.cpp shards.cpp survey.cpp
  tallies.cpp top.cpp trace.cpp up.cpp)
target_link_libraries(psctl PRIVATE tensorhold::client CLI11::CLI11 nlohmann_json::nlohmann_json PkgConfig::libzip)
tensorhold_see_layers(psctl core tensor transport rref client) # for file formats, objects' specs and staged imports

# Reading flags takes no time however it is compiled, and CLI11 is slow to optimize.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)
