add_dependencies(jit_tests raddle_compile)

# Stands in for a driver of this version, and an NVRTC that is too old. Once it is loaded, its soname answers for the driver's.
function(add_stand_in_driver name version)
  add_library(${name} MODULE outdated_cuda.cpp)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  target_compile_definitions(${name} PRIVATE RADDLE_DRIVER_VERSION=${version})
  target_link_options(${name} PRIVATE LINKER:-soname,libcuda.so.1)
  add_dependencies(jit_tests ${name})
endfunction()
add_stand_in_driver(outdated_cuda 11080)
add_stand_in_driver(cuda_12 12080)

add_library(older_nvrtc MODULE older_nvrtc.cpp)
set_target_properties(older_nvrtc PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_dependencies(jit_tests older_nvrtc)
