tensorhold_layer(client USES rref storage LIBRARIES PkgConfig::xxhash ${CMAKE_DL_LIBS})

set_source_files_properties(tables/distinct_ids.cpp PROPERTIES COMPILE_OPTIONS -O3) # vectorises the sums of rows

tensorhold_shared_library(client
  LAYERS core tensor transport protocol rref storage client
  LIBRARIES cppzmq CapnProto::capnp PkgConfig::xxhash absl::btree absl::flat_hash_map fmt::fmt Threads::Threads
            prometheus-cpp::core civetweb::civetweb cuda_runtime ${CMAKE_DL_LIBS})
