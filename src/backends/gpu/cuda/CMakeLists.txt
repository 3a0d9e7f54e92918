add_library(recurra_cuda STATIC runtime.cpp)
target_link_libraries(recurra_cuda PRIVATE ${CMAKE_DL_LIBS})
recurra_gpu_vendor(recurra_cuda)
