find_package(OpenMP REQUIRED COMPONENTS CXX)

add_library(narrow_tests OBJECT narrow_test.cpp)
target_compile_options(narrow_tests PRIVATE -O1)
target_link_libraries(narrow_tests PUBLIC recurra_test_support recurra_vendors)

recurra_add_test(cpu_test SOURCES accuracy_test.cpp cpu_test.cpp extensions.cpp options_test.cpp threads_test.cpp
                 LIBRARIES narrow_tests OpenMP::OpenMP_CXX)

# The stand-in defines what simd/amx.cpp does, so the linker leaves that out.
get_source_file_property(amx_options "${PROJECT_SOURCE_DIR}/src/backends/cpu/simd/amx.cpp"
                         TARGET_DIRECTORY recurra_cpu_kernels COMPILE_OPTIONS)
if(amx_options)
  recurra_add_test(amx_test SOURCES amx_stand_in.cpp amx_test.cpp LIBRARIES narrow_tests)
  set_source_files_properties(amx_stand_in.cpp PROPERTIES COMPILE_OPTIONS "${amx_options};-O2;-ffp-contract=fast")
  add_dependencies(cpu_test amx_test)
endif()

add_test(NAME Cpu.InstructionSetsShareNoCode
         COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=$<TARGET_OBJECTS:recurra_cpu_kernels>"
                 -P ${CMAKE_CURRENT_SOURCE_DIR}/no_shared_code.cmake)
set_tests_properties(Cpu.InstructionSetsShareNoCode PROPERTIES LABELS cpu_test)
