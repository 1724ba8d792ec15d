tensorhold_layer(protocol USES transport serving LIBRARIES PkgConfig::xxhash absl::flat_hash_map)
tensorhold_schemas(protocol transport)

# An operation that is in a schema, but not in its codec's switch, must fail every build.
target_compile_options(layer_protocol PRIVATE -Werror=switch)
