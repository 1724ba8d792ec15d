tensorhold_layer(transport EXCEPT serving USES tensor LIBRARIES cppzmq prometheus-cpp::core civetweb::civetweb)
tensorhold_schemas(transport)
target_link_libraries(layer_transport PUBLIC absl::btree absl::flat_hash_map absl::function_ref absl::inlined_vector)

tensorhold_layer(serving FOLDERS serving USES transport LIBRARIES cppzmq) # part of libtensorhold_owner
