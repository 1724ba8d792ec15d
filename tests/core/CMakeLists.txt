tensorhold_test(core SOURCES future_test.cpp limits_test.cpp recycling_test.cpp text_test.cpp LIBRARIES layer_core)
