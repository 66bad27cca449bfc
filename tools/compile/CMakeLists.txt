# The library starts this program to compile in other processes, and the install runs it to build the shipped kernels.
add_executable(raddle_compile main.cpp server.cpp ship.cpp shipped_set.cpp)
set_target_properties(raddle_compile PROPERTIES OUTPUT_NAME raddle-compile UNITY_BUILD ON)
target_link_libraries(raddle_compile PRIVATE raddle)
target_compile_options(raddle_compile PRIVATE $<$<CONFIG:Release>:-O1>)
