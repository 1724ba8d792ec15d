tensorhold_test(client SOURCES set_spec_test.cpp LIBRARIES layer_client)
