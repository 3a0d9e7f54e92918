recurra_add_test(cell_test SOURCES program_test.cpp LIBRARIES recurra_cpu)
