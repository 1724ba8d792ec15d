tensorhold_test(transport
  SOURCES codec_test.cpp holds_test.cpp link_test.cpp payload_test.cpp responder_test.cpp shm_link_test.cpp
          ../sim/network.cpp
  LIBRARIES layer_serving cppzmq)
