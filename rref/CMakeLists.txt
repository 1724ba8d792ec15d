tensorhold_layer(rref USES protocol serving LIBRARIES PkgConfig::xxhash)
