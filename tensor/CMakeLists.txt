set(kernels arithmetic.cpp cpu/convert.cpp cpu/rounding.cpp cpu/update.cpp optim/row_initializer.cpp)

tensorhold_layer(tensor USES core LIBRARIES cuda_runtime nlohmann_json::nlohmann_json PkgConfig::xxhash)

# The first three flags let loops with roots and selects vectorise, and change no result. The last
# forbids fused multiply-adds, so that every CPU computes the same bits.
set_source_files_properties(${kernels} PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-math-errno;-fno-trapping-math;-ffp-contract=off")

if(TENSORHOLD_WITH_CUDA)
  target_sources(layer_tensor PRIVATE cuda/entry_points.cu)
  set_source_files_properties(devices.cpp PROPERTIES COMPILE_DEFINITIONS TENSORHOLD_WITH_CUDA)
endif()
