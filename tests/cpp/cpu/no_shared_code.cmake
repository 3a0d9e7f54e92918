# Fails if an instruction set's object defines a function that the linker could give to another caller.
foreach(object IN LISTS OBJECTS)
  execute_process(COMMAND ${NM} --demangle --defined-only ${object} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL " [TW] [^\n]*" shared "${symbols}")
  if(shared OR NOT symbols MATCHES "recurra::cpu::k")
    message(FATAL_ERROR "${object} must export its table of kernels and no function, but exports: ${shared}")
  endif()
endforeach()
