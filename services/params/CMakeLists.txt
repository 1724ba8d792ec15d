tensorhold_layer(params SOURCES directory.cpp part.cpp part_store.cpp USES client)
