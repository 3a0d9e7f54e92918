add_subdirectory(emulator)

recurra_add_test(gpu_runtime_test
  SOURCES
    cuda/runtime_test.cpp
    cuda/compiler_test.cpp
    cuda/declarations_test.cpp
    cuda/loader_test.cpp
    devices_test.cpp
    emulator_test.cpp
    kernel_cache_test.cpp
    launch_test.cpp
    gemm_test.cpp
    vendor.cpp
  LIBRARIES recurra_test_support recurra_emulator recurra_cuda recurra_hip
)

if(RECURRA_CUDA_HEADERS)
  target_include_directories(gpu_runtime_test SYSTEM PRIVATE "${RECURRA_CUDA_HEADERS}")
endif()

# NVRTC reads no files.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS kernels/probes.cuh)
file(READ kernels/probes.cuh probes)
file(CONFIGURE OUTPUT probes_text.hpp CONTENT "constexpr const char* kProbesText = R\"text(@probes@)text\";\n" @ONLY)
target_include_directories(gpu_runtime_test PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")

# For the loader to find: one that calls itself libpretend.so.13, and one with no name of its own.
add_library(pretend SHARED cuda/pretend_library.cpp)
set_target_properties(pretend PROPERTIES SOVERSION 13)
add_library(plain MODULE cuda/pretend_library.cpp)
add_dependencies(gpu_runtime_test pretend plain)
target_compile_definitions(gpu_runtime_test PRIVATE
  RECURRA_PRETEND_LIBRARY="$<TARGET_FILE:pretend>"
  RECURRA_PLAIN_LIBRARY="$<TARGET_FILE:plain>"
  RECURRA_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
)

recurra_add_test(gpu_kernels_test
  SOURCES float32_gemm_test.cpp gradients_test.cpp interleaved_kernels_test.cpp kernels_test.cpp
    portable_kernels_test.cpp scan_test.cpp warp_kernels_test.cpp wide_kernels_test.cpp
  LIBRARIES recurra_test_support recurra_stack recurra_emulator
)

add_library(gpu_suite STATIC suite.cpp)
target_link_libraries(gpu_suite PUBLIC recurra_gpu recurra_vendors)
target_compile_definitions(gpu_suite PRIVATE RECURRA_ROWS="${PROJECT_SOURCE_DIR}/python/recurra/bench/")
recurra_add_test(gpu_planner_test SOURCES cuda/architectures_test.cpp planner_test.cpp portable_planner_test.cpp LIBRARIES gpu_suite)
target_compile_definitions(gpu_planner_test PRIVATE RECURRA_PLANS="${CMAKE_CURRENT_SOURCE_DIR}/plans.txt")
recurra_add_test(gpu_fallback_test SOURCES fallback_test.cpp LIBRARIES recurra_test_support recurra_gpu recurra_emulator)

add_subdirectory(hip)
