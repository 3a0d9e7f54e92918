recurra_add_test(core_test SOURCES batch_test.cpp problem_test.cpp LIBRARIES recurra_core)
