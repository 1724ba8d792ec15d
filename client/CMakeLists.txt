tensorhold_layer(client
  SOURCES checkpoints.cpp client.cpp connect.cpp distinct_ids.cpp handle.cpp keys.cpp local_cluster.cpp named.cpp objects.cpp
          own_metrics.cpp parameters.cpp publishing.cpp row_transfer.cpp scatter.cpp set_spec.cpp table.cpp table_batch.cpp
          table_spec.cpp transfer.cpp tunables.cpp used_gpus.cpp agreement.cpp number_check.cpp step_settings.cpp
          staged_import.cpp
  USES rref
  LIBRARIES ${CMAKE_DL_LIBS})

set_source_files_properties(distinct_ids.cpp PROPERTIES COMPILE_OPTIONS -O3) # vectorises the sums of rows
