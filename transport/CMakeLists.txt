set(CAPNPC_OUTPUT_DIR ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${CAPNPC_OUTPUT_DIR})
capnp_generate_cpp(wire_sources wire_headers wire.capnp)

tensorhold_layer(transport EXCEPT serving USES tensor
  LIBRARIES cppzmq CapnProto::capnp prometheus-cpp::core civetweb::civetweb)
target_sources(layer_transport PRIVATE ${wire_sources})
target_include_directories(layer_transport SYSTEM PRIVATE ${CAPNPC_OUTPUT_DIR})
target_link_libraries(layer_transport PUBLIC absl::btree absl::flat_hash_map)

tensorhold_layer(serving FOLDERS serving USES transport LIBRARIES cppzmq) # part of libtensorhold_owner
