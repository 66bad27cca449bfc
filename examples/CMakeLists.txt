# A project of its own. Install raddle, then:
#   cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build-examples
cmake_minimum_required(VERSION 3.22)
project(raddle_examples LANGUAGES CXX)

find_package(raddle 0.1 REQUIRED)

add_executable(linear_layer linear_layer.cpp)
target_link_libraries(linear_layer PRIVATE raddle::raddle)

# raddle itself needs no toolkit here. The example uses the CUDA runtime to allocate its matrices on a GPU.
find_package(CUDAToolkit QUIET)
if(TARGET CUDA::cudart)
  target_link_libraries(linear_layer PRIVATE CUDA::cudart)
  target_compile_definitions(linear_layer PRIVATE HAVE_CUDA_RUNTIME)
endif()

# With nvcc, the device headers serve kernels that are compiled ahead of time, as the tutorial's last one is here.
include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_ARCHITECTURES 90a-real)
  enable_language(CUDA)
  add_library(stream_k OBJECT tutorial/11_stream_k.cu)
  target_link_libraries(stream_k PRIVATE raddle::device)
endif()
