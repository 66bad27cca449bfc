cmake_minimum_required(VERSION 3.22...3.28)
project(raddle VERSION 0.1.0 LANGUAGES CXX)

set(standalone ${PROJECT_IS_TOP_LEVEL})
if(SKBUILD)
  set(standalone OFF)
endif()
option(RADDLE_BUILD_CLI "Build the raddle program" ${standalone})
option(RADDLE_BUILD_TESTS "Build the tests" ${standalone})
option(RADDLE_BUILD_FUZZERS "Build the parsers' fuzzers, which need Clang" OFF)
option(RADDLE_BUILD_PYTHON "Build the Python module, for Python_EXECUTABLE" OFF)
option(RADDLE_INSTALL "Install the library, its headers and its CMake package" ${standalone})
option(RADDLE_WERROR "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/cuda_headers.cmake)
include(cmake/precompiled_headers.cmake)
include(cmake/unity_build.cmake)
include(cmake/device_headers.cmake)

# After the dependencies, which are not ours to keep free of warnings.
add_compile_options(-Wall -Wextra -Wshadow -Wconversion $<$<BOOL:${RADDLE_WERROR}>:-Werror>)
# GCC otherwise spends a seventh of its time collecting garbage.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=524288>)

file(GLOB_RECURSE embedded CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} kernels/*.cuh include/raddle/*.cuh
     include/raddle/layout/*)
list(APPEND embedded include/raddle/dtype.hpp src/internal/device.cuh)
list(JOIN embedded "," embedded_list)
add_custom_command(
  OUTPUT ${PROJECT_BINARY_DIR}/embedded_headers.cpp
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DHEADERS=${embedded_list}
          -DOUTPUT=${PROJECT_BINARY_DIR}/embedded_headers.cpp -P ${PROJECT_SOURCE_DIR}/cmake/embed_headers.cmake
  DEPENDS ${embedded} cmake/embed_headers.cmake
  VERBATIM)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp kernels/*.cpp)
add_library(raddle STATIC ${sources} ${PROJECT_BINARY_DIR}/embedded_headers.cpp)
add_library(raddle::raddle ALIAS raddle)
target_compile_features(raddle PUBLIC cxx_std_20)
target_link_libraries(raddle PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
raddle_precompile_headers(raddle)
set_property(SOURCE src/fmt_library.cpp PROPERTY SKIP_PRECOMPILE_HEADERS ON)
file(GLOB descriptions kernels/*/*.cpp)
set_property(SOURCE ${descriptions} PROPERTY UNITY_GROUP kernels)
set_property(SOURCE src/fmt_library.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
raddle_compile_by_folder(raddle)
# The epilogue's roundings are documented, so the compiler may not fuse them.
raddle_compile_apart(SOURCES src/ops/gemm/cpu/finish.cpp OPTIONS -ffp-contract=off)
# Each kernel's key is a hash of all its headers, which is slow without optimisation.
raddle_compile_apart(SOURCES src/core/digest.cpp OPTIONS -O2)
# Below -O2, GCC leaves the wide registers in a state that slows every later SSE instruction.
raddle_compile_apart(SOURCES src/backend/sim/tensor_core.cpp OPTIONS -O2 -ffp-contract=off)

# The CLI, the tests and the Python module see the private headers and what those include; an installed copy does not.
target_include_directories(
  raddle PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>
                $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_include_directories(raddle SYSTEM PUBLIC $<BUILD_INTERFACE:${RADDLE_CUDA_INCLUDE_DIR}>
                                                $<BUILD_INTERFACE:${RADDLE_BOOST_INCLUDE_DIR}>)
target_link_libraries(raddle PUBLIC $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
# Only fmt's headers: src/fmt_library.cpp stands in for its library.
target_include_directories(
  raddle SYSTEM PUBLIC "$<BUILD_INTERFACE:$<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>>")

include(cmake/package.cmake)
if(RADDLE_BUILD_CLI)
  add_subdirectory(cli)
endif()
if(RADDLE_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(RADDLE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
  add_subdirectory(examples/accumulator_fence)
endif()
if(RADDLE_BUILD_FUZZERS)
  add_subdirectory(tests/fuzz)
endif()
if(RADDLE_INSTALL)
  include(cmake/install.cmake)
endif()
