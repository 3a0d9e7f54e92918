# A project of its own, which uses an installed Recurra:
#
#   cmake -S examples/cmake -B build/example -DCMAKE_PREFIX_PATH=/where/it/was/installed
#   cmake --build build/example && build/example/train_cpu
cmake_minimum_required(VERSION 3.24)
project(train LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)

find_package(recurra 0.1 REQUIRED)

add_executable(train_cpu train_cpu.cpp)
target_link_libraries(train_cpu PRIVATE recurra::recurra)

# The toolkit is for this program's own stream and memory. Recurra needs none to build.
find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  add_executable(train_gpu train_gpu.cpp)
  target_link_libraries(train_gpu PRIVATE recurra::recurra CUDA::cudart_static)
endif()
