# The verification kernels are compiled at run time, so their text goes into the program.
foreach(name elements.cuh data.cuh reference.cuh kernels.cu)
  file(READ check/${name} text)
  string(REGEX REPLACE "#pragma once|#include \"cli/[^\n]*" "" text "${text}")
  string(APPEND check_kernels "${text}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS check/${name})
endforeach()
configure_file(check/source.cpp.in check_source.cpp @ONLY)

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
