# Runs during the install, with the variables that raddle_install_package sets.
cmake_policy(VERSION 3.22)

if(NOT "$ENV{RADDLE_PRECOMPILE}" STREQUAL "")
  set(wanted "$ENV{RADDLE_PRECOMPILE}")
endif()
if(NOT wanted)
  message(STATUS "RADDLE_PRECOMPILE is ${wanted}: no kernels are shipped")
  return()
endif()
if("${wanted}")
  set(wanted "*")
endif()

execute_process(
  COMMAND ${CMAKE_COMMAND} -E env RADDLE_CACHE_DIR=${work}/cache --unset=RADDLE_CACHE_MB --unset=RADDLE_PACKAGE_DIR
          --unset=RADDLE_TUNING_FILE ${program} ship ${work}/kernels ${wanted} ${nvrtc_folders} RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "The shipped kernels were not compiled. RADDLE_PRECOMPILE=0 in the environment leaves them out.")
endif()
cmake_path(ABSOLUTE_PATH destination BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}/")
file(INSTALL ${work}/kernels DESTINATION ${destination} MESSAGE_NEVER)
