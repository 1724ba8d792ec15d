# Folders that share a layer are compiled as one file, which saves reading the same headers for each.
tensorhold_layer(partition FOLDERS partition journal order sets tables catalog USES rref_owner storage)
tensorhold_layer(checkpoint FOLDERS checkpoint USES partition client)
tensorhold_layer(head FOLDERS head references publications USES checkpoint)
tensorhold_layer(replication FOLDERS replica membership USES head LIBRARIES nlohmann_json::nlohmann_json)
tensorhold_layer(owner FOLDERS owner admin functions USES replication LIBRARIES cppzmq ${CMAKE_DL_LIBS})

tensorhold_shared_library(owner
  LAYERS serving rref_owner partition checkpoint head replication owner
  LIBRARIES cppzmq absl::btree absl::flat_hash_map fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(tensorhold_owner PUBLIC tensorhold_client)

add_subdirectory(psd)
