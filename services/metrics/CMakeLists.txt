# GLOBAL, because the shared library that links them is made in the parent folder.
find_package(prometheus-cpp REQUIRED GLOBAL)
find_package(civetweb REQUIRED GLOBAL)

# prometheus-cpp's own server cannot answer 503, so the port is served by civetweb, on which it rests.
set(libraries prometheus-cpp::core civetweb::civetweb)
tensorhold_layer(metrics SOURCES exposition.cpp metrics_server.cpp USES transport LIBRARIES ${libraries})
set(TENSORHOLD_METRICS_LIBRARIES ${libraries} PARENT_SCOPE)
