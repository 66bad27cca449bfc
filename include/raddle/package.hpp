// Tells the library where it was installed, so that it finds the kernels that ship with it. The CMake package defines
// RADDLE_PACKAGE_DIR for the code that uses it.
#pragma once

#ifdef RADDLE_PACKAGE_DIR
namespace raddle::detail {
[[gnu::used]] inline const char* installed_package = RADDLE_PACKAGE_DIR;
}
#endif
