add_custom_target(fuzzers)

# tensorhold_fuzzer(<name> <libraries>...) makes bin/<name>_fuzz from <name>_fuzz.cpp. `./dev fuzz` starts it
# from the files in seeds/<name>, and with the words in <name>.dict if there is one.
function(tensorhold_fuzzer name)
  if(TENSORHOLD_FUZZ)
    add_executable(${name}_fuzz ${name}_fuzz.cpp)
    target_link_options(${name}_fuzz PRIVATE -fsanitize=fuzzer)
    add_dependencies(fuzzers ${name}_fuzz)
  else()
    # Never built, but it tells clang-tidy and editors the file's flags.
    add_library(${name}_fuzz OBJECT EXCLUDE_FROM_ALL ${name}_fuzz.cpp)
  endif()
  target_link_libraries(${name}_fuzz PRIVATE ${ARGN})
  target_include_directories(${name}_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/tests)
endfunction()

tensorhold_fuzzer(npy layer_tensor)
tensorhold_fuzzer(safetensors layer_tensor)
tensorhold_fuzzer(pipe layer_transport)
tensorhold_fuzzer(ticket layer_rref)
tensorhold_fuzzer(manifest layer_checkpoint)
tensorhold_fuzzer(journal layer_checkpoint)
target_sources(journal_fuzz PRIVATE ../sim/fake_disk.cpp)
tensorhold_fuzzer(wire layer_owner)
target_sources(wire_fuzz PRIVATE ../sim/fake_disk.cpp ../sim/network.cpp ../sim/twin.cpp ../sim/world.cpp)
