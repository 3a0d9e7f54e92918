# Needs no toolkit: NVIDIA's libraries are opened at run time, and kernels are compiled then from embedded text.
set(root "${PROJECT_SOURCE_DIR}/src")
file(GLOB headers CONFIGURE_DEPENDS
  "${root}/math/*.hpp" "${root}/backends/gpu/kernels/*.cuh" "${root}/backends/gpu/kernels/*.hpp")
list(APPEND headers "${CMAKE_CURRENT_SOURCE_DIR}/device.cuh")
set(embedded "${CMAKE_CURRENT_BINARY_DIR}/device_headers.cpp")
add_custom_command(
  OUTPUT "${embedded}"
  COMMAND "${CMAKE_COMMAND}" "-DROOT=${root}" "-DHEADERS=${headers}" "-DOUTPUT=${embedded}"
          -P "${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake"
  DEPENDS ${headers} embed.cmake
  COMMENT "Embedding the device headers"
  VERBATIM
)

add_library(recurra_cuda STATIC
  compiler.cpp
  kernel.cpp
  libraries.cpp
  loader.cpp
  pieces.cpp
  products.cpp
  runtime.cpp
  vendor.cpp
  "${embedded}"
)
target_link_libraries(recurra_cuda PUBLIC recurra_core PRIVATE ${CMAKE_DL_LIBS})
recurra_gpu_vendor(recurra_cuda)
