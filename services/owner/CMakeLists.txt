tensorhold_layer(owner
  SOURCES builtins.cpp calls.cpp dispatcher.cpp keyring.cpp launcher.cpp loop.cpp names.cpp object_report.cpp owner.cpp
          permissions.cpp plugins.cpp recorder.cpp reference_report.cpp references.cpp registry.cpp reports.cpp
          imports.cpp staged.cpp
  USES checkpoint metrics
  LIBRARIES ${CMAKE_DL_LIBS})
