# The verification kernels are compiled at run time, so their text goes into the program.
file(READ check/arithmetic.cuh arithmetic)
file(READ check/kernels.cu check_kernels)
string(REPLACE "#pragma once" "" arithmetic "${arithmetic}")
string(REPLACE "#include \"cli/check/arithmetic.cuh\"" "${arithmetic}" check_kernels "${check_kernels}")
configure_file(check/source.cpp.in check_source.cpp @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS check/arithmetic.cuh check/kernels.cu)

# Everything but main(), for the tests to link as well.
file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
add_library(raddle_cli_parts STATIC ${sources} ${CMAKE_CURRENT_BINARY_DIR}/check_source.cpp)
target_link_libraries(raddle_cli_parts PUBLIC raddle)
raddle_precompile_headers(raddle_cli_parts ${PROJECT_SOURCE_DIR}/src/internal/host.hpp)
raddle_compile_by_folder(raddle_cli_parts)

add_executable(raddle_cli main.cpp)
set_target_properties(raddle_cli PROPERTIES OUTPUT_NAME raddle)
target_link_libraries(raddle_cli PRIVATE raddle_cli_parts CLI11::CLI11)
add_dependencies(raddle_cli raddle_compile)
target_compile_definitions(raddle_cli PRIVATE RADDLE_VERSION="${PROJECT_VERSION}")

# Only the host's reference is worth the time that full optimisation takes to compile.
target_compile_options(raddle_cli_parts PRIVATE $<$<CONFIG:Release>:-O1>)
raddle_compile_apart(SOURCES measure/host_machine.cpp OPTIONS $<$<CONFIG:Release>:-O3>)
set_property(SOURCE main.cpp PROPERTY COMPILE_OPTIONS -O0)

if(RADDLE_INSTALL)
  install(TARGETS raddle_cli COMPONENT program)
endif()
