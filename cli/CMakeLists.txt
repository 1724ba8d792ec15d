find_package(CLI11 REQUIRED)

add_executable(psctl
  alter.cpp backups.cpp batches.cpp bench.cpp checkpoints.cpp command_line.cpp completion.cpp confirm.cpp export.cpp
  export_table.cpp flag_values.cpp import.cpp import_set.cpp import_table.cpp input_file.cpp keygen.cpp keys.cpp
  leases.cpp listing.cpp main.cpp members.cpp named_object.cpp objects.cpp output.cpp output_file.cpp progress.cpp
  recipes.cpp references.cpp screen.cpp selection.cpp settings.cpp survey.cpp tallies.cpp top.cpp trace.cpp up.cpp)
target_link_libraries(psctl PRIVATE tensorhold::client CLI11::CLI11)
tensorhold_see_layers(psctl core tensor transport rref client) # for the formats of tensors' and keys' files

# Reading flags takes no time however it is compiled, and CLI11 is slow to optimize.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)
