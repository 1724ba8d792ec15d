add_subdirectory(metrics)
add_subdirectory(params)
add_subdirectory(checkpoint)
add_subdirectory(owner)

tensorhold_shared_library(owner
  LAYERS metrics params checkpoint owner
  LIBRARIES absl::btree absl::flat_hash_map fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(tensorhold_owner PUBLIC tensorhold_client)

add_subdirectory(psd)
