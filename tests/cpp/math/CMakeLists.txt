recurra_add_test(math_test SOURCES cells_test.cpp philox_test.cpp)
