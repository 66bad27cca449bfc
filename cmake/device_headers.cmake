# raddle::device: the headers of <raddle/device.cuh>, for code that nvcc compiles. It has nothing to link.
set(device_parts ${CMAKE_INSTALL_INCLUDEDIR}/raddle/device/detail)

add_library(raddle_device INTERFACE)
add_library(raddle::device ALIAS raddle_device)
set_target_properties(raddle_device PROPERTIES EXPORT_NAME device)
target_include_directories(
  raddle_device INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>
                          $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}> $<INSTALL_INTERFACE:${device_parts}>)
# Device code calls constexpr functions that the host shares. CMake knows nvcc's C++20 only from 3.25.2 on.
target_compile_options(raddle_device INTERFACE "$<$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>:-std=c++20;--expt-relaxed-constexpr>")
