set(CAPNPC_OUTPUT_DIR ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${CAPNPC_OUTPUT_DIR})
capnp_generate_cpp(wire_sources wire_headers wire.capnp)

tensorhold_layer(transport
  SOURCES address.cpp borrower.cpp channel.cpp decode.cpp dial.cpp encode.cpp exchange.cpp gate.cpp gpu_reply.cpp handshakes.cpp keys.cpp
          lender.cpp link.cpp metrics_page.cpp metrics_port.cpp open_requesters.cpp operations.cpp payload.cpp polling.cpp
          rendezvous.cpp reply_backlog.cpp reply_queue.cpp requester.cpp resolver.cpp responder.cpp retrial.cpp
          rollback_news.cpp search.cpp session.cpp shared_arrays.cpp socket.cpp socket_dialer.cpp unseen_errors.cpp
          ${wire_sources}
  USES tensor
  LIBRARIES cppzmq CapnProto::capnp prometheus-cpp::core civetweb::civetweb)
target_include_directories(layer_transport SYSTEM PRIVATE ${CAPNPC_OUTPUT_DIR})
target_link_libraries(layer_transport PUBLIC absl::btree absl::flat_hash_map)
