tensorhold_layer(rref USES protocol LIBRARIES PkgConfig::xxhash)
