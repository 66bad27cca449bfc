// What NVRTC reads before a user's kernel: the few things of the C library that nvcc's kernels take for granted.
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

namespace raddle::detail {

/// The name of its instance tells the host a kernel's parameters.
template <class Codes>
__global__ void signature() {}

}  // namespace raddle::detail
