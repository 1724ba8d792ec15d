tensorhold_layer(protocol USES transport serving LIBRARIES PkgConfig::xxhash)
tensorhold_schemas(protocol transport)
