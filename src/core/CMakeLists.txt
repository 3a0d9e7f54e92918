add_library(recurra_core STATIC batch.cpp problem.cpp)
