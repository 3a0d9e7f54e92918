# recurra_gpu knows no vendor. Whatever links it also links one library that defines open_runtime().
find_package(Threads REQUIRED)

add_library(recurra_gpu STATIC
  compile_ahead.cpp
  gpu.cpp
  hardware.cpp
  jit/disk_cache.cpp
  jit/kernel_cache.cpp
  layer/backward_in_turn.cpp
  layer/backward_pass.cpp
  layer/batch_tables.cpp
  layer/forward_pass.cpp
  layer/gradient_pass.cpp
  layer/input_gemm.cpp
  layer/layer_pass.cpp
  layer/sums.cpp
  layer/wavefront_pass.cpp
  layer/weight_gradient.cpp
  loader.cpp
  planner.cpp
  probes/bare_exchange.cpp
  recurrence/interleaved/cost.cpp
  recurrence/interleaved/family.cpp
  recurrence/interleaved/launch.cpp
  recurrence/mma/cost.cpp
  recurrence/mma/family.cpp
  recurrence/mma/launch.cpp
  recurrence/mma/occupancy.cpp
  recurrence/portable/family.cpp
  recurrence/portable/launch.cpp
  recurrence/request.cpp
  recurrence/single_step/family.cpp
  recurrence/stepwise/family.cpp
  recurrence/stepwise/launch.cpp
  recurrence/warp/cost.cpp
  recurrence/warp/family.cpp
  recurrence/wide/family.cpp
  recurrence/wide/launch.cpp
  scan/division.cpp
  scan/launching.cpp
  scan/lowering.cpp
  scan/places.cpp
  scan/plan.cpp
  scan/resident.cpp
  scan/scan.cpp
  scan/schedule.cpp
  scan/stepwise.cpp
  scan/writer.cpp
  support/aligned_copy.cpp
  support/float32_gemm.cpp
  support/sources.cpp
)
target_link_libraries(recurra_gpu PUBLIC recurra_core recurra_cell PRIVATE Threads::Threads)

# Makes the linker take open_runtime() from a vendor's archive even where that comes before recurra_gpu.
function(recurra_gpu_vendor target)
  target_link_options(${target} INTERFACE "LINKER:--undefined=_ZN7recurra3gpu12open_runtimeEi")
endfunction()

# No toolkit is needed: the vendors' libraries are opened at run time, and kernels are compiled then from embedded text.
set(root "${PROJECT_SOURCE_DIR}/src")
file(GLOB_RECURSE headers CONFIGURE_DEPENDS "${root}/math/*.hpp" *.cuh arguments.hpp int_math.hpp tiling.hpp)
set(embedded "${CMAKE_CURRENT_BINARY_DIR}/device_headers.cpp")
add_custom_command(
  OUTPUT "${embedded}"
  COMMAND "${CMAKE_COMMAND}" "-DROOT=${root}" "-DHEADERS=${headers}" "-DOUTPUT=${embedded}"
          -P "${CMAKE_CURRENT_SOURCE_DIR}/jit/embed.cmake"
  DEPENDS ${headers} jit/embed.cmake
  COMMENT "Embedding the device headers"
  VERBATIM
)
add_library(recurra_vendor_parts STATIC vendor/gemm_split.cpp jit/text_compiler.cpp "${embedded}")
target_link_libraries(recurra_vendor_parts PUBLIC recurra_common)

add_subdirectory(vendor/cuda)
add_subdirectory(vendor/hip)

add_library(recurra_vendors STATIC vendor/select.cpp)
target_link_libraries(recurra_vendors PUBLIC recurra_cuda recurra_hip)
recurra_gpu_vendor(recurra_vendors)
