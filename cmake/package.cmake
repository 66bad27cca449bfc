# What the library needs beside it at run time: raddle-compile, and the kernels that ship. src/jit/package.cpp finds them.
add_subdirectory(tools/compile)

set(RADDLE_PACKAGE_DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/raddle)
file(RELATIVE_PATH package_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBEXECDIR}/raddle)
raddle_compile_apart(SOURCES src/jit/package.cpp OPTIONS "-DRADDLE_PACKAGE_FROM_BIN=\"${package_from_bin}\"")
if(IS_ABSOLUTE ${RADDLE_PACKAGE_DESTINATION})
  set(installed_package ${RADDLE_PACKAGE_DESTINATION})
else()
  set(installed_package $<INSTALL_PREFIX>/${RADDLE_PACKAGE_DESTINATION})
endif()
target_compile_definitions(raddle INTERFACE "$<INSTALL_INTERFACE:RADDLE_PACKAGE_DIR=\"${installed_package}\">")
if(NOT PROJECT_IS_TOP_LEVEL)
  target_compile_definitions(raddle INTERFACE "$<BUILD_INTERFACE:RADDLE_PACKAGE_DIR=\"${CMAKE_RUNTIME_OUTPUT_DIRECTORY}\">")
endif()

set(precompile ON)
if(NOT "$ENV{RADDLE_PRECOMPILE}" STREQUAL "")
  set(precompile $ENV{RADDLE_PRECOMPILE})
endif()
set(RADDLE_PRECOMPILE ${precompile} CACHE STRING "Compile the shipped kernels during the install: ON, OFF or a pattern of names")

# The kernels are compiled by the install and not by the build, so that nothing else waits for them.
function(raddle_install_package destination program_component kernels_component)
  set(work ${PROJECT_BINARY_DIR}/shipped)
  # Made now, so that an install as root leaves nothing that the user cannot delete.
  file(MAKE_DIRECTORY ${work}/cache ${work}/kernels)
  cmake_path(GET RADDLE_CUDA_INCLUDE_DIR PARENT_PATH cuda_root)
  set(nvrtc_folders ${ARGN} ${cuda_root}/lib64 ${cuda_root}/lib)
  install(TARGETS raddle_compile RUNTIME DESTINATION ${destination} COMPONENT ${program_component})
  install(CODE "
    set(program [[$<TARGET_FILE:raddle_compile>]])
    set(work [[${work}]])
    set(destination [[${destination}]])
    set(nvrtc_folders [[${nvrtc_folders}]])
    set(wanted [[${RADDLE_PRECOMPILE}]])
    include([[${PROJECT_SOURCE_DIR}/cmake/ship_kernels.cmake]])" COMPONENT ${kernels_component})
endfunction()

if(RADDLE_INSTALL)
  raddle_install_package(${RADDLE_PACKAGE_DESTINATION} library kernels)
endif()
if(SKBUILD)
  # NVIDIA's wheels come first, as they do at run time.
  find_package(Python REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import runpy; print(*runpy.run_path('python/raddle/_nvrtc.py')['wheel_folders'](), sep=';')"
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE wheel_folders OUTPUT_STRIP_TRAILING_WHITESPACE
    COMMAND_ERROR_IS_FATAL ANY)
  raddle_install_package(raddle/_bin python python ${wheel_folders})
endif()
