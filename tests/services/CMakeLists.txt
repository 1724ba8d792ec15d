tensorhold_test(services
  SOURCES calls_test.cpp layout_test.cpp lifetimes_test.cpp parameters_test.cpp rounds_test.cpp table_shard_test.cpp values_test.cpp
  LIBRARIES layer_owner)
