# The floors that ./dev bench measures beside Tensorhold. Timings under a sanitizer would mean nothing.
if(NOT TENSORHOLD_SANITIZE)
  add_executable(floors programs/floors.cpp)
  target_link_libraries(floors PRIVATE cppzmq)
  target_compile_options(floors PRIVATE -O3 -fno-math-errno) # vectorises the Adam loop

  add_library(allocation_counter MODULE programs/allocation_counter.cpp)
  add_executable(small_pulls programs/small_pulls.cpp)
  target_link_libraries(small_pulls PRIVATE tensorhold::client)
  add_dependencies(small_pulls allocation_counter)

  add_executable(gpu_bench programs/gpu_bench.cpp)
  target_link_libraries(gpu_bench PRIVATE layer_tensor)
endif()
