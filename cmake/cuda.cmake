# Decides whether to build the CUDA backend, and sets TENSORHOLD_WITH_CUDA. Whatever holds the backend's
# objects links `cuda_runtime`, which is empty without it.

add_library(cuda_runtime INTERFACE)
set(TENSORHOLD_WITH_CUDA OFF)
set(oldest_toolkit 12.5)

if(NOT TENSORHOLD_CUDA MATCHES "^(AUTO|ON|OFF)$")
  message(FATAL_ERROR "TENSORHOLD_CUDA is '${TENSORHOLD_CUDA}'; it must be AUTO, ON or OFF")
endif()
if(NOT TENSORHOLD_CUDA STREQUAL OFF)
  # For a project that requires 3.25, CMake 3.25.1 deprecates nvToolsExt, and fails if the toolkit has none.
  set(required_cmake ${CMAKE_MINIMUM_REQUIRED_VERSION})
  set(CMAKE_MINIMUM_REQUIRED_VERSION 3.24)
  find_package(CUDAToolkit ${oldest_toolkit} QUIET)
  set(CMAKE_MINIMUM_REQUIRED_VERSION ${required_cmake})
  if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE)
    set(TENSORHOLD_WITH_CUDA ON)
  elseif(TENSORHOLD_CUDA STREQUAL ON)
    message(FATAL_ERROR "TENSORHOLD_CUDA is ON, but there is no CUDA toolkit ${oldest_toolkit} or newer; "
                        "put its nvcc on PATH, or set CUDAToolkit_ROOT")
  endif()
endif()
if(NOT TENSORHOLD_WITH_CUDA)
  message(STATUS "Building without CUDA: tensors can be on the host only")
  return()
endif()

set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "nvcc")
set(CMAKE_CUDA_ARCHITECTURES "75-real;80-real;90" CACHE STRING "Machine code for these, and PTX for those without -real")
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
enable_language(CUDA)
message(STATUS "Building with CUDA ${CUDAToolkit_VERSION} for ${CMAKE_CUDA_ARCHITECTURES}")

set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20) # CMake 3.25 does not know nvcc's flag
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_FLAGS_RELEASE "-O2 -DNDEBUG")

# Kernels call the standard library's constexpr functions, and round as the host does.
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;--fmad=false>")
if(TENSORHOLD_WERROR)
  add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>)
endif()

# Linked statically, the runtime lets a program start without a driver. It stays hidden, because torch
# brings its own into the same process.
target_link_libraries(cuda_runtime INTERFACE CUDA::cudart_static)
target_link_options(cuda_runtime INTERFACE LINKER:--exclude-libs,libcudart_static.a)
