# The library, the public headers, and the package that find_package(raddle) reads.
include(CMakePackageConfigHelpers)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/raddle)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/raddle-config-version.cmake COMPATIBILITY SameMajorVersion)

install(TARGETS raddle raddle_device EXPORT raddle-targets COMPONENT library)
install(DIRECTORY include/raddle TYPE INCLUDE COMPONENT library)
# What the device headers include, under a root of its own.
install(DIRECTORY kernels/lib DESTINATION ${device_parts}/kernels COMPONENT library
        FILES_MATCHING PATTERN *.cuh PATTERN host EXCLUDE PATTERN cuda EXCLUDE PATTERN moe EXCLUDE)
install(DIRECTORY kernels/gemm_sm90/mainloop DESTINATION ${device_parts}/kernels/gemm_sm90 COMPONENT library)
install(EXPORT raddle-targets NAMESPACE raddle:: DESTINATION ${package_directory} COMPONENT library)
install(FILES cmake/raddle-config.cmake ${PROJECT_BINARY_DIR}/raddle-config-version.cmake
        DESTINATION ${package_directory} COMPONENT library)
