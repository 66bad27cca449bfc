// The simulator's <cuda_bf16.h>, which brings f16 with it, as CUDA's does.
#pragma once

#include "kernels/lib/cuda/host/cuda_fp16.cuh"

RADDLE_NARROW_FLOAT(__nv_bfloat16, bf16, bfloat16)
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;
