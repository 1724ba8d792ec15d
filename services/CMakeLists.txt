# Folders that share a layer are compiled as one file, which saves reading the same headers for each.
tensorhold_layer(partition FOLDERS partition journal order sets tables catalog USES rref_owner storage)
tensorhold_layer(checkpoint FOLDERS checkpoint USES partition client)
tensorhold_layer(owner FOLDERS owner admin functions references publications USES checkpoint LIBRARIES ${CMAKE_DL_LIBS})

tensorhold_shared_library(owner
  LAYERS serving rref_owner partition checkpoint owner
  LIBRARIES cppzmq absl::btree absl::flat_hash_map fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(tensorhold_owner PUBLIC tensorhold_client)

add_subdirectory(psd)
