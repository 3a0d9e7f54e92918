# scripted_gpu.cpp takes the place of the whole GPU back end, so these link no vendor.
recurra_add_test(stack_test SOURCES model_test.cpp operands_test.cpp plan_cache_test.cpp plan_test.cpp scripted_gpu.cpp
                 LIBRARIES recurra_test_support)

# It replaces malloc, which a sanitizer does too.
if(NOT RECURRA_SANITIZE)
  recurra_add_test(allocation_test SOURCES allocation_test.cpp LIBRARIES recurra_test_support recurra_vendors)
endif()
