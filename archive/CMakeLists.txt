tensorhold_layer(archive
  SOURCES backup.cpp backup_folder.cpp data_folder.cpp folder.cpp folder_writer.cpp footprint.cpp manifest.cpp
          object_state.cpp page.cpp page_dealer.cpp record.cpp record_text.cpp restore.cpp restore_plan.cpp verify.cpp
  USES client
  LIBRARIES nlohmann_json::nlohmann_json PkgConfig::xxhash)

tensorhold_shared_library(client
  LAYERS core tensor transport rref client archive
  LIBRARIES cppzmq CapnProto::capnp PkgConfig::xxhash absl::btree absl::flat_hash_map fmt::fmt Threads::Threads
            prometheus-cpp::core civetweb::civetweb cuda_runtime ${CMAKE_DL_LIBS})
