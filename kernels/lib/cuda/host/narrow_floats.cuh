// The arithmetic of 16-bit floats and of their pairs. Each operation is done in f32, and then rounded.
#pragma once

#include "kernels/lib/cuda/host/cuda.cuh"

namespace raddle::detail::sim {

// Each list has the functions of one number, and those of a pair. `a` and `b` are floats.
// clang-format off
#define RADDLE_UNARY_FUNCTIONS(X)                                                                              \
  X(__hneg, __hneg2, -a) X(__habs, __habs2, fabsf(a)) X(hsqrt, h2sqrt, sqrtf(a)) X(hrsqrt, h2rsqrt, rsqrtf(a)) \
  X(hrcp, h2rcp, 1 / a) X(hexp, h2exp, expf(a)) X(hexp2, h2exp2, exp2f(a)) X(hlog, h2log, logf(a))             \
  X(hlog2, h2log2, log2f(a)) X(hsin, h2sin, sinf(a)) X(hcos, h2cos, cosf(a)) X(htanh, h2tanh, tanhf(a))        \
  X(hlog10, h2log10, log10f(a)) X(hexp10, h2exp10, powf(10, a))                                                \
  X(hfloor, h2floor, floorf(a)) X(hceil, h2ceil, ceilf(a)) X(hrint, h2rint, rintf(a)) X(htrunc, h2trunc, truncf(a))
#define RADDLE_BINARY_FUNCTIONS(X)                                                                        \
  X(__hadd, __hadd2, a + b) X(__hsub, __hsub2, a - b) X(__hmul, __hmul2, a * b) X(__hdiv, __h2div, a / b) \
  X(__hadd_rn, __hadd2_rn, a + b) X(__hsub_rn, __hsub2_rn, a - b) X(__hmul_rn, __hmul2_rn, a * b)         \
  X(__hmin, __hmin2, fminf(a, b)) X(__hmax, __hmax2, fmaxf(a, b))
#define RADDLE_COMPARISONS(X) X(eq, ==) X(ne, !=) X(lt, <) X(le, <=) X(gt, >) X(ge, >=)
// clang-format on

/// The operators of a number or a pair, from its functions.
#define RADDLE_OPERATOR(sign, function)                                \
  friend Self operator sign(Self a, Self b) { return function(a, b); } \
  friend Self& operator sign##=(Self& a, Self b) { return a = function(a, b); }

/// `Self` derives from this.
template <class Self, DType Type>
struct NarrowFloat {
  NarrowFloat() = default;
  template <class Number>
  requires(kParameter<Number>.kind < Parameter::Kind::tensor_map) NarrowFloat(Number value)
      : bits(static_cast<u16>(arch::pack_pair<Type>(static_cast<float>(value), 0))) {}

  operator float() const { return widen(bits); }
  operator float() const volatile { return widen(bits); }

  /// The nearest number that is not above `value`.
  static Self rounded_down(float value) {
    Self near = value;
    if (float(near) > value) near.bits += near.bits >> 15 != 0 ? 1 : -1;
    return near;
  }

  static float widen(u16 bits) { return Type == DType::f16 ? arch::widen_f16(bits) : __uint_as_float(u32{bits} << 16); }

#define RADDLE_UNARY(name, pair_name, result) \
  friend Self name(Self x) {                  \
    const float a = x;                        \
    return result;                            \
  }
#define RADDLE_BINARY(name, pair_name, result) \
  friend Self name(Self x, Self y) {           \
    const float a = x, b = y;                  \
    return result;                             \
  }
#define RADDLE_COMPARISON(name, sign)                                          \
  friend bool operator sign(Self a, Self b) { return float(a) sign float(b); } \
  friend bool __h##name(Self a, Self b) { return a sign b; }
  RADDLE_UNARY_FUNCTIONS(RADDLE_UNARY)
  RADDLE_BINARY_FUNCTIONS(RADDLE_BINARY)
  RADDLE_COMPARISONS(RADDLE_COMPARISON)
#undef RADDLE_COMPARISON
#undef RADDLE_BINARY
#undef RADDLE_UNARY

  RADDLE_OPERATOR(+, __hadd)
  RADDLE_OPERATOR(-, __hsub)
  RADDLE_OPERATOR(*, __hmul)
  RADDLE_OPERATOR(/, __hdiv)
  friend Self operator+(Self a) { return a; }
  friend Self operator-(Self a) { return __hneg(a); }
  friend Self& operator++(Self& a) { return a += 1; }
  friend Self& operator--(Self& a) { return a -= 1; }
  friend Self operator++(Self& a, int) {
    const Self old = a;
    return ++a, old;
  }
  friend Self operator--(Self& a, int) {
    const Self old = a;
    return --a, old;
  }
  friend Self __hfma(Self a, Self b, Self c) { return fmaf(a, b, c); }
  friend Self __hfma_relu(Self a, Self b, Self c) { return arch::positive_part(fmaf(a, b, c)); }
  friend bool __hisnan(Self a) { return isnan(float(a)); }
  friend int __hisinf(Self a) { return __builtin_isinf_sign(float(a)); }

  u16 bits;
};

/// `Self` derives from this, and has the members `x` and `y`, which are Numbers.
template <class Self, class Number>
struct NarrowPair {
#define RADDLE_UNARY(name, pair_name, result) \
  friend Self pair_name(Self a) { return {name(a.x), name(a.y)}; }
#define RADDLE_BINARY(name, pair_name, result) \
  friend Self pair_name(Self a, Self b) { return {name(a.x, b.x), name(a.y, b.y)}; }
#define RADDLE_COMPARISON(name, sign)                                               \
  friend Self __h##name##2(Self a, Self b) { return {a.x sign b.x, a.y sign b.y}; } \
  friend bool __hb##name##2(Self a, Self b) { return a.x sign b.x && a.y sign b.y; }
  RADDLE_UNARY_FUNCTIONS(RADDLE_UNARY)
  RADDLE_BINARY_FUNCTIONS(RADDLE_BINARY)
  RADDLE_COMPARISONS(RADDLE_COMPARISON)
#undef RADDLE_COMPARISON
#undef RADDLE_BINARY
#undef RADDLE_UNARY

  RADDLE_OPERATOR(+, __hadd2)
  RADDLE_OPERATOR(-, __hsub2)
  RADDLE_OPERATOR(*, __hmul2)
  RADDLE_OPERATOR(/, __h2div)
  friend Self operator-(Self a) { return __hneg2(a); }
  friend Self __hfma2(Self a, Self b, Self c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; }
  friend Self __hfma2_relu(Self a, Self b, Self c) { return {__hfma_relu(a.x, b.x, c.x), __hfma_relu(a.y, b.y, c.y)}; }
  friend bool operator==(Self a, Self b) { return __hbeq2(a, b); }
  friend float __low2float(Self a) { return a.x; }
  friend float __high2float(Self a) { return a.y; }
  friend Self __lowhigh2highlow(Self a) { return {a.y, a.x}; }
};

#undef RADDLE_OPERATOR
#undef RADDLE_COMPARISONS
#undef RADDLE_BINARY_FUNCTIONS
#undef RADDLE_UNARY_FUNCTIONS

}  // namespace raddle::detail::sim

/// The types T and T2, and their conversions, which spell them as `name` and `name2`.
#define RADDLE_NARROW_FLOAT(T, type, name)                                                                  \
  struct T : raddle::detail::sim::NarrowFloat<T, raddle::DType::type> {                                     \
    T() = default;                                                                                          \
    template <class = void>                                                                                 \
    T(const volatile T& other) {                                                                            \
      bits = other.bits;                                                                                    \
    }                                                                                                       \
    template <class = void>                                                                                 \
    void operator=(T other) volatile {                                                                      \
      bits = other.bits;                                                                                    \
    }                                                                                                       \
    using NarrowFloat::NarrowFloat;                                                                         \
  };                                                                                                        \
  struct alignas(4) T##2 : raddle::detail::sim::NarrowPair<T##2, T> {                                       \
    T##2() = default;                                                                                       \
    T##2(T low, T high) : x(low), y(high) {}                                                                \
    T x, y;                                                                                                 \
  };                                                                                                        \
  inline T __float2##name(float a) { return a; }                                                            \
  inline T __float2##name##_rn(float a) { return a; }                                                       \
  inline T __float2##name##_rd(float a) { return T::rounded_down(a); }                                      \
  inline T __float2##name##_ru(float a) { return -T::rounded_down(-a); }                                    \
  inline T __float2##name##_rz(float a) { return a < 0 ? __float2##name##_ru(a) : __float2##name##_rd(a); } \
  inline T __uint2##name##_rn(unsigned a) { return a; }                                                     \
  inline T __short2##name##_rn(short a) { return a; }                                                       \
  inline T __double2##name(double a) { return a; }                                                          \
  inline T __int2##name##_rn(int a) { return a; }                                                           \
  inline float __##name##2float(T a) { return a; }                                                          \
  inline int __##name##2int_rn(T a) { return __float2int_rn(a); }                                           \
  inline int __##name##2int_rz(T a) { return __float2int_rz(a); }                                           \
  inline short __##name##_as_short(T a) { return static_cast<short>(a.bits); }                              \
  inline unsigned short __##name##_as_ushort(T a) { return a.bits; }                                        \
  inline T __short_as_##name(short bits) { return __builtin_bit_cast(T, bits); }                            \
  inline T __ushort_as_##name(unsigned short bits) { return __builtin_bit_cast(T, bits); }                  \
  inline T __low2##name(T##2 a) { return a.x; }                                                             \
  inline T __high2##name(T##2 a) { return a.y; }                                                            \
  inline T##2 make_##name##2(T low, T high) { return {low, high}; }                                         \
  inline T##2 __halves2##name##2(T low, T high) { return {low, high}; }                                     \
  inline T##2 __##name##2##name##2(T a) { return {a, a}; }                                                  \
  inline T##2 __low2##name##2(T##2 a) { return {a.x, a.x}; }                                                \
  inline T##2 __high2##name##2(T##2 a) { return {a.y, a.y}; }                                               \
  inline T##2 __lows2##name##2(T##2 a, T##2 b) { return {a.x, b.x}; }                                       \
  inline T##2 __highs2##name##2(T##2 a, T##2 b) { return {a.y, b.y}; }                                      \
  inline T##2 __float2##name##2_rn(float a) { return {a, a}; }                                              \
  inline T##2 __floats2##name##2_rn(float low, float high) { return {low, high}; }                          \
  inline T##2 __float22##name##2_rn(float2 a) { return {a.x, a.y}; }                                        \
  inline float2 __##name##22float2(T##2 a) { return {a.x, a.y}; }                                           \
  RADDLE_ATOMIC(atomicAdd, T, old + value)                                                                  \
  RADDLE_ATOMIC(atomicAdd, T##2, old + value)
