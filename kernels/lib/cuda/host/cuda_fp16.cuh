// The simulator's <cuda_fp16.h>.
#pragma once

#include "kernels/lib/cuda/host/narrow_floats.cuh"

RADDLE_NARROW_FLOAT(__half, f16, half)
using half = __half;
using half2 = __half2;
