tensorhold_test(protocol SOURCES body_test.cpp router_test.cpp set_spec_test.cpp versions_test.cpp LIBRARIES layer_protocol)
tensorhold_test(reports SOURCES reports_test.cpp LIBRARIES layer_rref) # for Value
