tensorhold_layer(core
  SOURCES context.cpp disk.cpp error.cpp future.cpp memory_budget.cpp observers.cpp paths.cpp process.cpp
          text.cpp text_file.cpp thread_pool.cpp trace.cpp units.cpp)
target_link_libraries(layer_core PUBLIC fmt::fmt Threads::Threads)
