// CUDA's f32 functions and C's constants, for users' expressions. NVRTC has only the first, and the host only most of
// them.
#pragma once

#include "kernels/lib/base.cuh"

#ifdef __CUDACC__
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fffffff)
#define M_PI 3.14159265358979323846
#else
#include "kernels/lib/arch/host/math.cuh"
#endif

namespace raddle_expression {

// They hide CUDA's overloads, among which max(acc, 0) is ambiguous.
RADDLE_DEVICE float min(float a, float b) { return fminf(a, b); }
RADDLE_DEVICE float max(float a, float b) { return fmaxf(a, b); }

}  // namespace raddle_expression
