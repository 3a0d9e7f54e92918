find_package(Threads REQUIRED)

add_library(recurra_cpu_kernels OBJECT)
# recurra_add_kernels(<file in simd/> <compiler option>...)
function(recurra_add_kernels name)
  target_sources(recurra_cpu_kernels PRIVATE simd/${name}.cpp)
  set_source_files_properties(simd/${name}.cpp PROPERTIES COMPILE_OPTIONS "${ARGN}")
endfunction()

# Interleaves the gates' long chains, which would otherwise fill the processor's queues one at a time. Clang does so
# anyway. It also spares VNNI's loops some copies, but makes the other narrow products spill.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set(scheduled -fschedule-insns -fsched-pressure)
endif()
recurra_add_kernels(baseline ${scheduled})

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set(processor processor_x86_64.cpp)
  set(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mtune=skylake-avx512 -mprefer-vector-width=512)
  set(avx2 -mavx2 -mfma -mf16c -mtune=haswell)
  recurra_add_kernels(avx512 ${avx512} ${scheduled})
  recurra_add_kernels(avx512_narrow ${avx512})
  recurra_add_kernels(avx512_vnni ${avx512} -mavx512vnni ${scheduled})
  recurra_add_kernels(avx512_bf16 ${avx512} -mavx512bf16)
  recurra_add_kernels(amx ${avx512} -mavx512bf16)
  recurra_add_kernels(avx2 ${avx2} ${scheduled})
  recurra_add_kernels(avx2_narrow ${avx2})
  recurra_add_kernels(avx2_vnni ${avx2} -mavxvnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  set(processor processor_aarch64.cpp)
  recurra_add_kernels(neon ${scheduled})
  recurra_add_kernels(neon_dot -march=armv8.2-a+dotprod)
else()
  message(FATAL_ERROR "The processor is ${CMAKE_SYSTEM_PROCESSOR}; Recurra builds for x86_64 and aarch64")
endif()

# Optimised in every build type, so that no inline function is left for the linker to share between instruction sets.
target_compile_options(recurra_cpu_kernels PRIVATE -O3 -ffp-contract=fast -fno-math-errno)

add_library(recurra_cpu STATIC backward.cpp choice.cpp cpu.cpp forward.cpp peaks.cpp pool.cpp quantize.cpp scan.cpp
            schedule.cpp split.cpp strip_cell.cpp threads.cpp walk.cpp ${processor}
            $<TARGET_OBJECTS:recurra_cpu_kernels>)
target_link_libraries(recurra_cpu PUBLIC recurra_cell PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
