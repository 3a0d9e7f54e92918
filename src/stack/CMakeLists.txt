add_library(recurra_stack STATIC model.cpp operands.cpp plan.cpp plan_cache.cpp)
target_link_libraries(recurra_stack PUBLIC recurra_cpu recurra_gpu recurra_cudnn recurra_core)
