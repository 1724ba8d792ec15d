tensorhold_layer(storage USES protocol LIBRARIES nlohmann_json::nlohmann_json PkgConfig::xxhash)
