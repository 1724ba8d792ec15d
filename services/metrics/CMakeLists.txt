tensorhold_layer(metrics SOURCES exposition.cpp USES rref)
