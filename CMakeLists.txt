cmake_minimum_required(VERSION 3.24)
project(raddle VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_compile_options(-Wall -Wextra -Wshadow -Wconversion)

find_package(fmt REQUIRED)
find_package(Threads REQUIRED)

file(GLOB_RECURSE embedded CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} kernels/* include/raddle/layout/*)
list(APPEND embedded include/raddle/dtype.hpp)
list(JOIN embedded "," embedded_list)
add_custom_command(
  OUTPUT ${PROJECT_BINARY_DIR}/embedded_headers.cpp
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DHEADERS=${embedded_list}
          -DOUTPUT=${PROJECT_BINARY_DIR}/embedded_headers.cpp -P ${PROJECT_SOURCE_DIR}/cmake/embed_headers.cmake
  DEPENDS ${embedded} cmake/embed_headers.cmake
  VERBATIM)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
add_library(raddle STATIC ${sources} ${PROJECT_BINARY_DIR}/embedded_headers.cpp)
target_include_directories(raddle PUBLIC include .)
target_include_directories(raddle SYSTEM PUBLIC /usr/local/cuda/include)
target_link_libraries(raddle PUBLIC fmt::fmt-header-only Threads::Threads ${CMAKE_DL_LIBS})
