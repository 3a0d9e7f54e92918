find_package(OpenMP REQUIRED COMPONENTS CXX)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set(processor processor_x86_64.cpp)
  set(instruction_sets simd/avx512.cpp simd/avx2.cpp)
  set_source_files_properties(simd/avx512.cpp PROPERTIES COMPILE_OPTIONS
    "-mavx512f;-mavx512dq;-mavx512bw;-mavx512vl;-mfma;-mtune=skylake-avx512;-mprefer-vector-width=512")
  set_source_files_properties(simd/avx2.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mtune=haswell")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  set(processor processor_aarch64.cpp)
  set(instruction_sets simd/neon.cpp)
else()
  message(FATAL_ERROR "The processor is ${CMAKE_SYSTEM_PROCESSOR}; Recurra builds for x86_64 and aarch64")
endif()

# Optimised in every build type, so that no inline function is left for the linker to share between instruction sets.
add_library(recurra_cpu_kernels OBJECT ${instruction_sets} simd/baseline.cpp)
target_compile_options(recurra_cpu_kernels PRIVATE -O3 -ffp-contract=fast)
# Interleaves the gates' long chains, which would otherwise fill the processor's queues one at a time. Clang does so anyway.
target_compile_options(recurra_cpu_kernels PRIVATE "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")

add_library(recurra_cpu STATIC backward.cpp cpu.cpp forward.cpp peaks.cpp split.cpp threads.cpp walk.cpp ${processor}
            $<TARGET_OBJECTS:recurra_cpu_kernels>)
target_link_libraries(recurra_cpu PUBLIC recurra_core PRIVATE OpenMP::OpenMP_CXX)
