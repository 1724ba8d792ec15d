tensorhold_test(protocol SOURCES set_spec_test.cpp LIBRARIES layer_protocol)
