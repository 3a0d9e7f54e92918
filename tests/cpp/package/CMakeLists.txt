# These use the library as a stranger would: installed, moved elsewhere, and found with find_package.
if(CMAKE_CROSSCOMPILING OR RECURRA_SANITIZE)
  return()
endif()

set(work "${CMAKE_CURRENT_BINARY_DIR}/work")
function(add_package_test name script)
  add_test(NAME Package.${name}
           COMMAND "${CMAKE_COMMAND}" "-DSOURCE=${PROJECT_SOURCE_DIR}" "-DBUILD=${PROJECT_BINARY_DIR}" "-DWORK=${work}"
                   ${ARGN} -P "${CMAKE_CURRENT_SOURCE_DIR}/${script}")
endfunction()

add_package_test(InstallsAndIsFound install.cmake)
add_package_test(TrainsOnTheCpu train.cmake -DPROGRAM=train_cpu)
add_package_test(TrainsOnTheGpu train.cmake -DPROGRAM=train_gpu)
add_package_test(RunsTheManualsPrograms manual.cmake)
set_tests_properties(Package.InstallsAndIsFound PROPERTIES FIXTURES_SETUP package)
set_tests_properties(Package.TrainsOnTheCpu Package.TrainsOnTheGpu Package.RunsTheManualsPrograms
                     PROPERTIES FIXTURES_REQUIRED package)
set_tests_properties(Package.TrainsOnTheGpu PROPERTIES SKIP_REGULAR_EXPRESSION "no GPU:|no CUDA toolkit")
