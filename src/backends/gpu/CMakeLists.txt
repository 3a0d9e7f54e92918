# recurra_gpu knows no vendor. Whatever links it also links one library that defines open_runtime().
find_package(Threads REQUIRED)

add_library(recurra_gpu STATIC
  backward_pass.cpp
  bare_exchange.cpp
  batch_tables.cpp
  disk_cache.cpp
  forward_pass.cpp
  gpu.cpp
  input_product.cpp
  kernel_cache.cpp
  kernel_sources.cpp
  layer_pass.cpp
  padding.cpp
  planner.cpp
  resident_room.cpp
  resident_sweeper.cpp
  row_sum.cpp
  single_step.cpp
  step_cost.cpp
  stepwise_sweeper.cpp
  wavefront_pass.cpp
)
target_link_libraries(recurra_gpu PUBLIC recurra_core PRIVATE Threads::Threads)

# Makes the linker take open_runtime() from a vendor's archive even where that comes before recurra_gpu.
function(recurra_gpu_vendor target)
  target_link_options(${target} INTERFACE "LINKER:--undefined=_ZN7recurra3gpu12open_runtimeEi")
endfunction()

add_subdirectory(cuda)
