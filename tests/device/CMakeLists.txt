# The double runs the kernels' own code, so it is compiled to round as they do. It links no layer: the
# suite and the loadable library each bring their own.
add_library(device_double OBJECT double/double.cpp double/memory.cpp double/streams.cpp)
target_include_directories(device_double PUBLIC ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/include)
tensorhold_see_layers(device_double core tensor)
target_compile_options(device_double PRIVATE -O1 -ffp-contract=off -fno-strict-aliasing)

# lib/libtensorhold_double.so
add_library(tensorhold_double MODULE double/library.cpp)
target_link_libraries(tensorhold_double PRIVATE device_double tensorhold::client)

# The fixtures and the rigs, and the tests that the mutants run too.
add_library(device_suite OBJECT futures_test.cpp ordering_test.cpp suite.cpp)
target_link_libraries(device_suite PUBLIC device_double layer_tensor GTest::gmock_main)
target_compile_options(device_suite PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
if(TENSORHOLD_WITH_CUDA)
  target_sources(device_suite PRIVATE cuda_rig.cu)
  target_link_libraries(device_suite PRIVATE cuda_runtime)
  set_source_files_properties(suite.cpp PROPERTIES COMPILE_DEFINITIONS TENSORHOLD_WITH_CUDA)
endif()

tensorhold_test(device
  SOURCES blocking_test.cpp capture_test.cpp cluster_calls_test.cpp cluster_parameters_test.cpp kernels_test.cpp
          limits_test.cpp memory_test.cpp staging_test.cpp
  LIBRARIES device_suite device_double layer_owner)

if(TENSORHOLD_SANITIZE)
  return()
endif()

# Proves that the suite can fail: without `safeguard`, the test `victim` reads wrong elements.
function(device_mutant name file safeguard without victim)
  tensorhold_mutant(device_without_${name} ${file} "${safeguard}" "${without}")
  target_compile_options(device_without_${name} PRIVATE -O0)
  target_link_libraries(device_without_${name} PRIVATE device_suite device_double)
  add_test(NAME Mutant.without_${name} COMMAND device_without_${name} --gtest_filter=Double/Devices.${victim}/*)
  set_tests_properties(Mutant.without_${name} PROPERTIES
    TIMEOUT 600 PASS_REGULAR_EXPRESSION "element 0 is [^ ]+ and not .*1 FAILED TEST")
endfunction()

device_mutant(event_wait tensor/streams/ordering.cpp "ready_.hold_back(consumer)" "" WaiterReadsWhatASlowProducerWrote)
device_mutant(use_record tensor/streams/ordering.cpp "storage->note_consumer(consumer)" ""
              FreedStorageIsNotReusedWhileAConsumerReadsIt)
device_mutant(read_record tensor/gpu/access.cpp "storage.note_read(done)" "" StepAwaitsAnEarlierDownload)
