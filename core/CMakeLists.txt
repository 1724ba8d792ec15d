tensorhold_layer(core LIBRARIES PkgConfig::xxhash)
target_link_libraries(layer_core PUBLIC fmt::fmt Threads::Threads)
if(TENSORHOLD_SANITIZE)
  target_compile_definitions(layer_core PRIVATE TENSORHOLD_SANITIZED) # see Note [Recycling]
endif()
