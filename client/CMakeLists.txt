tensorhold_layer(client
  SOURCES client.cpp connect.cpp local_cluster.cpp named.cpp objects.cpp parameters.cpp scatter.cpp set_spec.cpp
          transfer.cpp
  USES rref
  LIBRARIES ${CMAKE_DL_LIBS})

tensorhold_shared_library(client
  LAYERS core tensor transport rref client
  LIBRARIES cppzmq CapnProto::capnp PkgConfig::xxhash absl::btree absl::flat_hash_map fmt::fmt Threads::Threads
            ${CMAKE_DL_LIBS})
