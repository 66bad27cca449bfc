foreach(program call_cost predict)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE raddle)
endforeach()
