# This example is about the library's insides, so it is built with the library and not against an installed copy.
add_executable(accumulator_fence main.cpp)
target_link_libraries(accumulator_fence PRIVATE raddle)
add_test(NAME examples/accumulator_fence COMMAND accumulator_fence)
set_tests_properties(examples/accumulator_fence PROPERTIES ENVIRONMENT RADDLE_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel-cache)
