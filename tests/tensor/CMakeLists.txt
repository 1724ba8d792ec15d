tensorhold_test(tensor
  SOURCES cast_test.cpp memory_test.cpp npy_test.cpp optimizer_test.cpp rows_test.cpp safetensors_test.cpp tensor_test.cpp
  LIBRARIES layer_tensor)
set_source_files_properties(tensor_test.cpp PROPERTIES
  COMPILE_DEFINITIONS TENSORHOLD_WITH_CUDA=$<BOOL:${TENSORHOLD_WITH_CUDA}>)
