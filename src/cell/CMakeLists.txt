add_library(recurra_cell STATIC derive.cpp program.cpp stock.cpp)
target_link_libraries(recurra_cell PUBLIC recurra_core)

# What it prints is committed, so that a build for another processor has nothing to run.
add_library(recurra_emit STATIC EXCLUDE_FROM_ALL emit.cpp)
target_link_libraries(recurra_emit PUBLIC recurra_cell)
add_executable(emit_stock_cells EXCLUDE_FROM_ALL emit_main.cpp)
target_link_libraries(emit_stock_cells PRIVATE recurra_emit)
