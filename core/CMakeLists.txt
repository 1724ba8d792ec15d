tensorhold_layer(core)
target_link_libraries(layer_core PUBLIC fmt::fmt Threads::Threads)
