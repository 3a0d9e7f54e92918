add_subdirectory(emulator)

recurra_add_test(gpu_runtime_test
  SOURCES emulator_test.cpp
  LIBRARIES recurra_gpu recurra_emulator recurra_cuda
)
