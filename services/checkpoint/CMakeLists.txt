tensorhold_layer(checkpoint
  SOURCES backups.cpp capture.cpp checkpoints.cpp data_directory.cpp installer.cpp loader.cpp recovery.cpp
          object_states.cpp
  USES params)
