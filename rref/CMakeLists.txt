tensorhold_layer(rref
  SOURCES census.cpp cluster_map.cpp expansion.cpp fork_table.cpp holder.cpp labels.cpp object_store.cpp packing.cpp
          reclaim_log.cpp requests.cpp rref.cpp ticket.cpp value.cpp
  USES transport
  LIBRARIES PkgConfig::xxhash)
