tensorhold_layer(checkpoint
  SOURCES backups.cpp capture.cpp checkpoints.cpp data_directory.cpp installer.cpp loader.cpp object_states.cpp
          private_disk.cpp recovery.cpp retention.cpp tags.cpp
  USES params)
