tensorhold_test(rref SOURCES pieces_test.cpp LIBRARIES layer_rref_owner)
