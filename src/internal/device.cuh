// All that the raddle program's own kernels may use of the library's.
#pragma once

#include "kernels/lib/arch/convert.cuh"
