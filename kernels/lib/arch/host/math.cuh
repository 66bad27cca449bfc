// CUDA's f32 functions that the host's C library lacks. It may declare some of the names, so they have its linkage.
#pragma once

#include <math.h>

extern "C" {
inline float rsqrtf(float x) noexcept { return 1 / sqrtf(x); }
inline float normcdff(float x) noexcept { return erfcf(-x * 0.70710678F) / 2; }
inline float sinpif(float x) noexcept { return static_cast<float>(sin(M_PI * x)); }
inline float cospif(float x) noexcept { return static_cast<float>(cos(M_PI * x)); }
inline float fdividef(float x, float y) noexcept { return x / y; }

// The intrinsics, without their approximations.
inline float __expf(float x) noexcept { return expf(x); }
inline float __exp10f(float x) noexcept { return powf(10, x); }
inline float __logf(float x) noexcept { return logf(x); }
inline float __log2f(float x) noexcept { return log2f(x); }
inline float __log10f(float x) noexcept { return log10f(x); }
inline float __powf(float x, float y) noexcept { return powf(x, y); }
inline float __sinf(float x) noexcept { return sinf(x); }
inline float __cosf(float x) noexcept { return cosf(x); }
inline float __tanf(float x) noexcept { return tanf(x); }
inline float __tanhf(float x) noexcept { return tanhf(x); }
inline float __saturatef(float x) noexcept { return fminf(fmaxf(x, 0), 1); }
inline float __fdividef(float x, float y) noexcept { return x / y; }
inline float __fadd_rn(float x, float y) noexcept { return x + y; }
inline float __fsub_rn(float x, float y) noexcept { return x - y; }
inline float __fmul_rn(float x, float y) noexcept { return x * y; }
inline float __fdiv_rn(float x, float y) noexcept { return x / y; }
inline float __fmaf_rn(float x, float y, float z) noexcept { return fmaf(x, y, z); }
inline float __frcp_rn(float x) noexcept { return 1 / x; }
inline float __fsqrt_rn(float x) noexcept { return sqrtf(x); }
inline float __frsqrt_rn(float x) noexcept { return rsqrtf(x); }
}
