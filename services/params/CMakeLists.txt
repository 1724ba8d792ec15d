tensorhold_layer(params
  SOURCES directory.cpp host.cpp part.cpp part_pages.cpp part_store.cpp rounds.cpp row_store.cpp sets.cpp shard.cpp
          shard_limits.cpp shard_pages.cpp slabs.cpp tables.cpp
  USES archive metrics)
