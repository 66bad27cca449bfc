// CUDA's f32 functions, for users' expressions. NVRTC has them built in; the host has the standard ones, and a few
// more.
#pragma once

#ifndef __CUDACC__
#include <math.h>

namespace raddle_expression {

inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float normcdff(float x) { return erfcf(-x * 0.70710678F) / 2; }
inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }

}  // namespace raddle_expression
#endif
