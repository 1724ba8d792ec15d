tensorhold_layer(core
  SOURCES context.cpp error.cpp future.cpp observers.cpp process.cpp text.cpp thread_pool.cpp trace.cpp units.cpp)
target_link_libraries(layer_core PUBLIC fmt::fmt Threads::Threads)
