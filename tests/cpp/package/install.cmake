# Installs BUILD, moves the result to WORK/prefix, and builds the example against that.
function(run)
  execute_process(COMMAND "${CMAKE_COMMAND}" ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

file(REMOVE_RECURSE "${WORK}")
run(--install "${BUILD}" --prefix "${WORK}/installed")
file(RENAME "${WORK}/installed" "${WORK}/prefix")
file(COPY "${SOURCE}/examples/cmake/" DESTINATION "${WORK}/example")
run(-S "${WORK}/example" -B "${WORK}/example/build" "-DCMAKE_PREFIX_PATH=${WORK}/prefix" "-DCMAKE_CXX_FLAGS=-Wall -Werror")
run(--build "${WORK}/example/build")
