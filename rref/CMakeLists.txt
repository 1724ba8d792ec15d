tensorhold_layer(rref FOLDERS value holder USES protocol LIBRARIES PkgConfig::xxhash)
tensorhold_layer(rref_owner FOLDERS owner USES rref serving) # part of libtensorhold_owner
