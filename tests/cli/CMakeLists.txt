target_sources(cli_tests PRIVATE scratch.cpp)
target_link_libraries(cli_tests PRIVATE raddle_cli_parts)
add_dependencies(cli_tests raddle_cli)
