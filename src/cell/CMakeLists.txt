add_library(recurra_cell STATIC derive.cpp onnx.cpp program.cpp)
target_link_libraries(recurra_cell PUBLIC recurra_core)
