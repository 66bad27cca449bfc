// What NVRTC reads before a user's kernel: the few things of the standard library that nvcc's kernels take for granted.
#pragma once

#include "kernels/lib/arch/math.cuh"
#include "kernels/lib/cuda/signature.cuh"

namespace std {
using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long long;  // as libcu++ has it under NVRTC
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned int;
using uint64_t = unsigned long long;
using uintptr_t = unsigned long long;
using ::ptrdiff_t, ::size_t;

using ::abs, ::ceil, ::fabs, ::floor, ::fma, ::fmax, ::fmin, ::fmod, ::isfinite, ::isinf, ::isnan, ::round, ::trunc;
using ::atan2, ::cos, ::erf, ::exp, ::exp2, ::expm1, ::log, ::log1p, ::log2, ::pow, ::sin, ::sqrt, ::tan, ::tanh;

template <class T>
constexpr const T& min(const T& a, const T& b) {
  return b < a ? b : a;
}
template <class T>
constexpr const T& max(const T& a, const T& b) {
  return a < b ? b : a;
}
}  // namespace std

using std::int8_t, std::int16_t, std::int32_t, std::int64_t;
using std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t, std::uintptr_t;
using uint = unsigned int;
using ushort = unsigned short;

#define FLT_EPSILON 0x1p-23F
#define FLT_MIN 0x1p-126F
#define FLT_MAX 0x1.fffffep127F
#define DBL_EPSILON 0x1p-52
#define DBL_MIN 0x1p-1022
#define DBL_MAX 0x1.fffffffffffffp1023
#define INT_MAX 0x7fffffff
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 0xffffffff
#define LLONG_MAX 0x7fffffffffffffffLL
#define LLONG_MIN (-LLONG_MAX - 1)
#define ULLONG_MAX 0xffffffffffffffffULL
#define INT32_MAX INT_MAX
#define INT32_MIN INT_MIN
#define UINT32_MAX UINT_MAX
#define INT64_MAX LLONG_MAX
#define INT64_MIN LLONG_MIN
#define UINT64_MAX ULLONG_MAX
#define CHAR_BIT 8
#define HUGE_VALF INFINITY
#define M_E 2.7182818284590452354
#define M_LN2 0.69314718055994530942
#define M_LOG2E 1.4426950408889634074
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440
#define M_2_SQRTPI 1.12837916709551257390

namespace raddle::detail {

/// The name of its instance tells the host a kernel's parameters.
template <class Codes>
__global__ void signature() {}

}  // namespace raddle::detail
