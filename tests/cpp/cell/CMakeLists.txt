recurra_add_test(cell_test SOURCES program_test.cpp LIBRARIES recurra_cpu recurra_emit)
target_compile_definitions(cell_test PRIVATE RECURRA_STOCK_CELLS="${PROJECT_SOURCE_DIR}/src/math/stock_cells.hpp")
