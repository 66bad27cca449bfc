// What lets the layout headers compile under g++, clang, nvcc and NVRTC alike.
#pragma once

#if defined(__CUDACC__)
#define RADDLE_LAYOUT_FN __host__ __device__
#else
#define RADDLE_LAYOUT_FN
#endif

// For the few functions that run inside a kernel's inner loops.
#if defined(__CUDACC__)
#define RADDLE_LAYOUT_INLINE RADDLE_LAYOUT_FN __forceinline__
#else
#define RADDLE_LAYOUT_INLINE __attribute__((always_inline)) inline
#endif

namespace raddle::detail::layout {

// Extents, strides and offsets. Spelled without <cstdint>, which NVRTC lacks.
using Int = long long;

inline constexpr Int kMaxInt = 0x7fffffffffffffff;

}  // namespace raddle::detail::layout
