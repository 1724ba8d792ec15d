# The floors that ./dev bench measures beside Tensorhold. Timings under a sanitizer would mean nothing.
if(NOT TENSORHOLD_SANITIZE)
  add_executable(floors floors.cpp)
  target_link_libraries(floors PRIVATE cppzmq)
endif()
