// CUDA's vector types, with their alignments.
#pragma once

#define RADDLE_VECTORS(name, T)                                      \
  struct name##1 {                                                   \
    T x;                                                             \
  };                                                                 \
  struct alignas(2 * sizeof(T)) name##2 {                            \
    T x, y;                                                          \
  };                                                                 \
  struct name##3 {                                                   \
    T x, y, z;                                                       \
  };                                                                 \
  struct alignas(sizeof(T) == 8 ? 16 : 4 * sizeof(T)) name##4 {      \
    T x, y, z, w;                                                    \
  };                                                                 \
  inline name##1 make_##name##1(T x) { return {x}; }                 \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }         \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }

RADDLE_VECTORS(char, signed char)
RADDLE_VECTORS(uchar, unsigned char)
RADDLE_VECTORS(short, short)
RADDLE_VECTORS(ushort, unsigned short)
RADDLE_VECTORS(int, int)
RADDLE_VECTORS(uint, unsigned)
RADDLE_VECTORS(long, long)
RADDLE_VECTORS(ulong, unsigned long)
RADDLE_VECTORS(longlong, long long)
RADDLE_VECTORS(ulonglong, unsigned long long)
RADDLE_VECTORS(float, float)
RADDLE_VECTORS(double, double)
#undef RADDLE_VECTORS

struct dim3 {
  constexpr dim3(unsigned width = 1, unsigned height = 1, unsigned depth = 1) : x(width), y(height), z(depth) {}
  constexpr dim3(uint3 index) : dim3(index.x, index.y, index.z) {}
  constexpr operator uint3() const { return {x, y, z}; }

  unsigned x, y, z;
};
