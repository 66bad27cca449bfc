add_executable(call_cost call_cost.cpp)
target_link_libraries(call_cost PRIVATE raddle)

if(RADDLE_BUILD_CLI)
  add_executable(predict predict.cpp)
  target_link_libraries(predict PRIVATE raddle_cli_parts)
endif()
