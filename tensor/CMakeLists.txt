set(kernels arithmetic.cpp cpu/convert.cpp cpu/update.cpp row_initializer.cpp)

tensorhold_layer(tensor
  SOURCES buffer_pool.cpp copy.cpp device.cpp devices.cpp dtype.cpp elements.cpp finite.cpp npy.cpp optimizer.cpp
          ordering.cpp row_cursor.cpp row_step.cpp rule_for.cpp safetensors.cpp staging.cpp step.cpp storage.cpp
          stream.cpp tensor.cpp cpu/host_memory.cpp cpu/shared_region.cpp gpu/access.cpp gpu/constant_cache.cpp
          gpu/device_memory.cpp gpu/device_storage.cpp gpu/event.cpp gpu/gpu.cpp gpu/operations.cpp
          gpu/pinned_pool.cpp gpu/stream_pool.cpp gpu/view.cpp gpu/watcher.cpp feed.cpp ${kernels}
  USES core
  LIBRARIES cuda_runtime nlohmann_json::nlohmann_json PkgConfig::xxhash)

# The first three flags let loops with roots and selects vectorise, and change no result. The last
# forbids fused multiply-adds, so that every CPU computes the same bits.
set_source_files_properties(${kernels} PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-math-errno;-fno-trapping-math;-ffp-contract=off")

if(TENSORHOLD_WITH_CUDA)
  target_sources(layer_tensor PRIVATE cuda/entry_points.cu cuda/platform.cpp)
  set_source_files_properties(devices.cpp PROPERTIES COMPILE_DEFINITIONS TENSORHOLD_WITH_CUDA)
endif()
