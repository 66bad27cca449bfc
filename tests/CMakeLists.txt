# Each folder X that holds *_test.cpp files becomes bin/X_tests. A CMakeLists.txt in it may add to that target.
include(GoogleTest)

# Test bodies are large and run once: optimising them costs more than it saves.
add_compile_options($<$<CONFIG:Release>:-Og>)
# The programs use test_support's precompiled header, so they and it must be compiled alike.
set(CMAKE_POSITION_INDEPENDENT_CODE OFF)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources})
target_link_libraries(test_support PUBLIC raddle GTest::gtest GTest::gmock)
raddle_precompile_headers(test_support <fstream> <gmock/gmock.h> <gtest/gtest.h> <random> <thread> support/paths.hpp)
raddle_compile_apart(SOURCES support/layer_reference.cpp support/reference.cpp support/tensor.cpp OPTIONS -O3)
raddle_compile_by_folder(test_support)
file(RELATIVE_PATH source_from_bin ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${PROJECT_SOURCE_DIR})
set_property(SOURCE support/paths.cpp PROPERTY COMPILE_DEFINITIONS RADDLE_SOURCE_FROM_BIN="${source_from_bin}")

file(GLOB test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cpp)
list(TRANSFORM test_sources REPLACE "/.*" "" OUTPUT_VARIABLE folders)
list(REMOVE_DUPLICATES folders)
if(NOT RADDLE_BUILD_CLI)
  list(REMOVE_ITEM folders cli)
endif()

foreach(folder IN LISTS folders)
  set(own_sources ${test_sources})
  list(FILTER own_sources INCLUDE REGEX "^${folder}/")
  add_executable(${folder}_tests ${own_sources})
  target_link_libraries(${folder}_tests PRIVATE test_support)
  target_precompile_headers(${folder}_tests REUSE_FROM test_support)
  if(NOT folder MATCHES "^(jit|sim)$")
    raddle_compile_by_folder(${folder}_tests)
  endif()
  gtest_discover_tests(
    ${folder}_tests TEST_PREFIX ${folder}/ NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} PROPERTIES TIMEOUT 600)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

add_library(lint_kernels OBJECT lint_kernels.cpp)
target_link_libraries(lint_kernels PRIVATE raddle)
target_compile_options(lint_kernels PRIVATE -O0)

if(RADDLE_INSTALL)
  add_test(NAME examples/BuildAndRunAgainstAnInstalledCopy
           COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/installed_example.sh ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
  set_tests_properties(examples/BuildAndRunAgainstAnInstalledCopy PROPERTIES TIMEOUT 600 ENVIRONMENT
                       "CMAKE=${CMAKE_COMMAND};CXX=${CMAKE_CXX_COMPILER};CXXFLAGS=${CMAKE_CXX_FLAGS}")
endif()
