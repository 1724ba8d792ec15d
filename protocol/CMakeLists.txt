tensorhold_layer(protocol USES transport LIBRARIES PkgConfig::xxhash)
