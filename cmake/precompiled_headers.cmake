# Most files spend half of their compile time on the same few headers of the standard library and fmt.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # After a plain -include, clang-tidy and clangd would try to read GCC's precompiled header, and fail.
  set(CMAKE_CXX_COMPILE_OPTIONS_USE_PCH -Winvalid-pch -Wp,-include,<PCH_HEADER>)
endif()

# Precompiles those headers for `target`, and any that follow it.
function(raddle_precompile_headers target)
  target_precompile_headers(${target} PRIVATE <algorithm> <array> <chrono> <cmath> <filesystem> <fmt/format.h>
                            <functional> <map> <memory> <mutex> <optional> <set> <span> <string> <vector> ${ARGN})
endfunction()

# A precompiled header holds its target's options, so SOURCES with OPTIONS of their own do without it.
function(raddle_compile_apart)
  cmake_parse_arguments(PARSE_ARGV 0 own "" "" "SOURCES;OPTIONS")
  set_source_files_properties(${own_SOURCES} PROPERTIES COMPILE_OPTIONS "${own_OPTIONS}" SKIP_PRECOMPILE_HEADERS ON)
endfunction()
