# Each X.cpp becomes bin/fuzz_X. README.md says how to run them.
if(NOT CMAKE_CXX_COMPILER_ID MATCHES Clang)
  message(FATAL_ERROR "RADDLE_BUILD_FUZZERS needs Clang's libFuzzer, but the compiler is ${CMAKE_CXX_COMPILER_ID}")
endif()

# An instrumented copy of just the parsers and the planner. The linker drops what would call a back end.
file(GLOB parsers CONFIGURE_DEPENDS ../../cli/input/*.cpp ../../cli/output/*.cpp ../../cli/pictures/*.cpp
     ../../src/layout/*.cpp ../../cli/text/*.cpp ../../cli/workload/workload.cpp
     ../../src/core/*.cpp ../../src/ops/gemm/*/*.cpp ../../src/ops/groups/*.cpp
     ../../src/ops/gemm/*.cpp ../../kernels/*/*.cpp)
add_library(fuzzed STATIC ${parsers} ../../src/fmt_library.cpp ../../src/jit/shared_library.cpp)
target_include_directories(fuzzed PUBLIC $<TARGET_PROPERTY:raddle,INCLUDE_DIRECTORIES>)
target_compile_options(fuzzed PUBLIC -O1 -gline-tables-only -UNDEBUG -ffunction-sections -fno-sanitize-recover=all
                                     -fsanitize=fuzzer-no-link,address,undefined)
target_link_options(fuzzed PUBLIC -fsanitize=fuzzer,address,undefined LINKER:--gc-sections)

file(GLOB targets CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS targets)
  get_filename_component(name ${source} NAME_WE)
  add_executable(fuzz_${name} ${source})
  target_link_libraries(fuzz_${name} PRIVATE fuzzed)
endforeach()
