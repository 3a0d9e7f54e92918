# Link it in place of recurra_vendors.
add_library(recurra_emulator STATIC
  compiler.cpp
  fiber.cpp
  instructions.cpp
  kernel.cpp
  matrix_unit.cpp
  gemm.cpp
  runtime.cpp
  scheduling.cpp
)
target_link_libraries(recurra_emulator PUBLIC recurra_core PRIVATE recurra_cuda recurra_hip ${CMAKE_DL_LIBS})
target_compile_definitions(recurra_emulator PRIVATE
  RECURRA_HOST_COMPILER="${CMAKE_CXX_COMPILER}" RECURRA_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
recurra_gpu_vendor(recurra_emulator)

# These run on fibers, whose stacks the address sanitizer does not know.
set_source_files_properties(fiber.cpp instructions.cpp matrix_unit.cpp scheduling.cpp
                            PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")
