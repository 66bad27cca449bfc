// CUDA's functions of integers and doubles, its conversions, and its loads and stores with cache hints.
#pragma once

#include "kernels/lib/arch/host/host.cuh"
#include "kernels/lib/arch/host/math.cuh"

#define RADDLE_MIN_MAX(Result, A, B)                                                              \
  inline Result min(A a, B b) { return static_cast<Result>(b) < static_cast<Result>(a) ? b : a; } \
  inline Result max(A a, B b) { return static_cast<Result>(a) < static_cast<Result>(b) ? b : a; }
#define RADDLE_MIN_MAX_OF_WIDTH(T)                   \
  RADDLE_MIN_MAX(T, T, T)                            \
  RADDLE_MIN_MAX(unsigned T, unsigned T, unsigned T) \
  RADDLE_MIN_MAX(unsigned T, T, unsigned T)          \
  RADDLE_MIN_MAX(unsigned T, unsigned T, T)
RADDLE_MIN_MAX_OF_WIDTH(int)
RADDLE_MIN_MAX_OF_WIDTH(long)
RADDLE_MIN_MAX_OF_WIDTH(long long)
#undef RADDLE_MIN_MAX_OF_WIDTH
#undef RADDLE_MIN_MAX

inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline double min(double a, double b) { return fmin(a, b); }
inline double max(double a, double b) { return fmax(a, b); }
inline double min(float a, double b) { return fmin(a, b); }
inline double max(float a, double b) { return fmax(a, b); }
inline double min(double a, float b) { return fmin(a, b); }
inline double max(double a, float b) { return fmax(a, b); }
inline unsigned umin(unsigned a, unsigned b) { return min(a, b); }
inline unsigned umax(unsigned a, unsigned b) { return max(a, b); }
inline long long llmin(long long a, long long b) { return min(a, b); }
inline long long llmax(long long a, long long b) { return max(a, b); }
inline unsigned long long ullmin(unsigned long long a, unsigned long long b) { return min(a, b); }
inline unsigned long long ullmax(unsigned long long a, unsigned long long b) { return max(a, b); }

extern "C" inline double rsqrt(double x) noexcept { return 1 / sqrt(x); }
inline float rsqrt(float x) { return rsqrtf(x); }
inline double normcdf(double x) { return erfc(-x * M_SQRT1_2) / 2; }
inline float rcbrtf(float x) { return 1 / cbrtf(x); }
inline float rhypotf(float x, float y) { return 1 / hypotf(x, y); }
inline float norm3df(float x, float y, float z) { return hypotf(hypotf(x, y), z); }
inline float rnorm3df(float x, float y, float z) { return 1 / norm3df(x, y, z); }
inline double __dadd_rn(double x, double y) { return x + y; }
inline double __dsub_rn(double x, double y) { return x - y; }
inline double __dmul_rn(double x, double y) { return x * y; }
inline double __ddiv_rn(double x, double y) { return x / y; }
inline double __fma_rn(double x, double y, double z) { return fma(x, y, z); }
inline double __drcp_rn(double x) { return 1 / x; }
inline double __dsqrt_rn(double x) { return sqrt(x); }
inline void sincospif(float x, float* sine, float* cosine) {
  *sine = sinpif(x);
  *cosine = cospif(x);
}
extern "C" inline void __sincosf(float x, float* sine, float* cosine) noexcept {
  *sine = sinf(x);
  *cosine = cosf(x);
}

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(unsigned x) { return x == 0 ? 32 : __builtin_clz(x); }
inline int __clzll(unsigned long long x) { return x == 0 ? 64 : __builtin_clzll(x); }
inline unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; ++bit) reversed |= (x >> bit & 1) << (31 - bit);
  return reversed;
}
inline unsigned long long __brevll(unsigned long long x) {
  return 1ULL * __brev(static_cast<unsigned>(x)) << 32 | __brev(static_cast<unsigned>(x >> 32));
}
inline unsigned __sad(int a, int b, unsigned sum) { return sum + max(a, b) - min(a, b); }
inline unsigned __usad(unsigned a, unsigned b, unsigned sum) { return sum + max(a, b) - min(a, b); }
inline int __mul24(int a, int b) { return static_cast<int>(1L * (a << 8 >> 8) * (b << 8 >> 8)); }
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xffffff) * (b & 0xffffff); }
inline int __mulhi(int a, int b) { return static_cast<int>(1L * a * b >> 32); }
inline unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned>(1UL * a * b >> 32); }
inline long long __mul64hi(long long a, long long b) { return static_cast<long long>(__int128{a} * b >> 64); }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned long long>(static_cast<unsigned __int128>(a) * b >> 64);
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return static_cast<unsigned>((1UL * high << 32 | low) << shift % 32 >> 32);
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return static_cast<unsigned>((1UL * high << 32 | low) >> shift % 32);
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choice) {
  return raddle::detail::arch::pick_bytes(low, high, choice);
}
inline int __dp4a(int a, int b, int sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += (a << shift >> 24) * (b << shift >> 24);
  return sum;
}
inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += (a << shift >> 24) * (b << shift >> 24);
  return sum;
}

inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline int __double2hiint(double x) { return static_cast<int>(__double_as_longlong(x) >> 32); }
inline int __double2loint(double x) { return static_cast<int>(__double_as_longlong(x)); }
inline double __hiloint2double(int high, int low) {
  return __longlong_as_double(1LL * high << 32 | static_cast<unsigned>(low));
}
inline double __int2double_rn(int x) { return x; }
inline int __double2int_rn(double x) { return raddle::detail::arch::round_to_int(x); }
inline int __double2int_rz(double x) { return __double2int_rn(trunc(x)); }
inline float __ll2float_rn(long long x) { return static_cast<float>(x); }
inline float __int2float_rn(int x) { return static_cast<float>(x); }
inline float __uint2float_rn(unsigned x) { return static_cast<float>(x); }
inline float __double2float_rn(double x) { return static_cast<float>(x); }
inline int __float2int_rn(float x) { return raddle::detail::arch::round_to_int(x); }
inline int __float2int_rz(float x) { return __float2int_rn(truncf(x)); }
inline int __float2int_rd(float x) { return __float2int_rn(floorf(x)); }
inline int __float2int_ru(float x) { return __float2int_rn(ceilf(x)); }
inline unsigned __float2uint_rn(float x) { return static_cast<unsigned>(fmin(fmax(rintf(x), 0), ~0U)); }
inline unsigned __float2uint_rz(float x) { return __float2uint_rn(truncf(x)); }

#define RADDLE_LOAD(name)    \
  template <class T>         \
  T name(const T* address) { \
    return *address;         \
  }
#define RADDLE_STORE(name)                     \
  template <class T>                           \
  void name(T* address, decltype(T()) value) { \
    *address = value;                          \
  }
RADDLE_LOAD(__ldg)
RADDLE_LOAD(__ldca)
RADDLE_LOAD(__ldcg)
RADDLE_LOAD(__ldcs)
RADDLE_LOAD(__ldlu)
RADDLE_LOAD(__ldcv)
RADDLE_STORE(__stwb)
RADDLE_STORE(__stcg)
RADDLE_STORE(__stcs)
RADDLE_STORE(__stwt)
#undef RADDLE_STORE
#undef RADDLE_LOAD
