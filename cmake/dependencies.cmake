# Third-party libraries: an installed copy if there is one, else a pinned download.
include(FetchContent)

macro(raddle_require package version repository tag)
  find_package(${package} ${version} CONFIG QUIET)
  if(NOT ${package}_FOUND)
    message(STATUS "${package} ${version} or later is not installed: downloading ${tag}")
    FetchContent_Declare(${package} URL https://github.com/${repository}/archive/refs/tags/${tag}.tar.gz)
    FetchContent_MakeAvailable(${package})
    string(TOLOWER ${package} fetched)
    set_property(DIRECTORY ${${fetched}_SOURCE_DIR} PROPERTY EXCLUDE_FROM_ALL ON)
  endif()
endmacro()

# Downloaded headers count as system headers, as installed ones do.
set(FMT_SYSTEM_HEADERS ON)
set(JSON_SystemInclude ON)

find_package(Threads REQUIRED)
raddle_require(fmt 9 fmtlib/fmt 10.2.1)
raddle_require(nlohmann_json 3.10 nlohmann/json v3.11.3)

# Only Boost's headers, which some systems install without a CMake package.
find_path(RADDLE_BOOST_INCLUDE_DIR boost/version.hpp HINTS ${Boost_ROOT} ENV BOOST_ROOT PATH_SUFFIXES include)
if(NOT RADDLE_BOOST_INCLUDE_DIR)
  message(STATUS "Boost's headers are not installed: downloading 1.83.0")
  FetchContent_Declare(boost_headers URL https://archives.boost.io/release/1.83.0/source/boost_1_83_0.tar.bz2
                       SOURCE_SUBDIR boost)
  FetchContent_MakeAvailable(boost_headers)
  set(RADDLE_BOOST_INCLUDE_DIR ${boost_headers_SOURCE_DIR})
endif()

if(RADDLE_BUILD_CLI)
  raddle_require(CLI11 2.1 CLIUtils/CLI11 v2.4.2)
endif()
if(RADDLE_BUILD_TESTS)
  raddle_require(GTest 1.11 google/googletest v1.14.0)
endif()
