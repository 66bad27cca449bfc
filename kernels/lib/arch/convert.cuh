// Conversions and special functions. Every rounding is to nearest, ties to even.
#pragma once

#include "kernels/lib/base.cuh"

namespace raddle::detail::arch {

/// Rounds two values to a type of 16 or 8 bits; `low` lands in the lowest. fp8 saturates, and needs sm_89.
template <DType Type>
RADDLE_DEVICE u32 pack_pair(float low, float high) {
  u32 pair;
  if constexpr (is_fp8(Type)) {
    u16 bytes;
    if constexpr (Type == DType::e4m3) {
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(bytes) : "f"(high), "f"(low));
    } else {
      asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(bytes) : "f"(high), "f"(low));
    }
    pair = bytes;
  } else if constexpr (Type == DType::f16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

RADDLE_DEVICE float widen_f16(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

/// Two fp8 elements as two of f16, which holds them exactly. It needs sm_89.
template <DType Type>
RADDLE_DEVICE u32 widen_fp8_pair(u16 bytes) {
  u32 pair;
  if constexpr (Type == DType::e4m3) {
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(bytes));
  } else {
    asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(pair) : "h"(bytes));
  }
  return pair;
}

/// a b + c for each of two 16-bit elements, rounded once. Subnormals are kept.
template <DType Type>
RADDLE_DEVICE u32 multiply_add_pairs(u32 a, u32 b, u32 c) {
  u32 pair;
  if constexpr (Type == DType::f16) {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
  }
  return pair;
}

/// (word & mask) | bits. The compiler makes two instructions of that if both are constants.
RADDLE_DEVICE u32 mask_and_set(u32 word, u32 mask, u32 bits) {
  u32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(word), "r"(mask), "r"(bits));
  return result;
}

/// Each of the four nibbles of `choice` picks a byte: 0 to 3 of `low`, or 4 to 7 of `high`.
RADDLE_DEVICE u32 pick_bytes(u32 low, u32 high, u32 choice) { return __byte_perm(low, high, choice); }

/// Half 0 or 1 of a pair, twice. It costs nothing as an operand of multiply_add_pairs().
RADDLE_DEVICE u32 spread_half(u32 pair, int half) {
  u32 low;
  u32 high;
  asm("{.reg .b16 l, h; mov.b32 {l, h}, %2; mov.b32 %0, {l, l}; mov.b32 %1, {h, h};}"
      : "=r"(low), "=r"(high)
      : "r"(pair));
  return half == 0 ? low : high;
}

/// Of each half, as an unsigned integer.
RADDLE_DEVICE u32 max_pairs(u32 a, u32 b) {
  u32 pair;
  asm("max.u16x2 %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b));
  return pair;
}

/// Saturates; NaN gives 0.
RADDLE_DEVICE int round_to_int(double value) { return value == value ? __double2int_rn(value) : 0; }

/// The compiler never fuses or splits these, so every kernel rounds at the same places.
RADDLE_DEVICE float multiply(float a, float b) { return __fmul_rn(a, b); }
RADDLE_DEVICE float add(float a, float b) { return __fadd_rn(a, b); }
RADDLE_DEVICE float multiply_add(float a, float b, float c) { return __fmaf_rn(a, b, c); }
RADDLE_DEVICE float divide(float a, float b) { return __fdiv_rn(a, b); }
RADDLE_DEVICE double multiply(double a, double b) { return __dmul_rn(a, b); }
RADDLE_DEVICE double add(double a, double b) { return __dadd_rn(a, b); }
RADDLE_DEVICE double multiply_add(double a, double b, double c) { return __fma_rn(a, b, c); }

RADDLE_DEVICE double exp(double x) { return ::exp(x); }
RADDLE_DEVICE double erfc(double x) { return ::erfc(x); }

/// The smaller of |x| and `cap`, which NaN gives too.
RADDLE_DEVICE float capped_magnitude(float x, float cap) { return fminf(fabsf(x), cap); }

/// Ignores NaN.
RADDLE_DEVICE float larger(float a, float b) { return fmaxf(a, b); }

/// The larger of `x` and 0. NaN stays.
RADDLE_DEVICE float positive_part(float x) {
  float y;
  asm("max.NaN.f32 %0, %1, 0f00000000;" : "=f"(y) : "f"(x));
  return y;
}

/// For each of the elements in a word: the larger magnitude of the two, if `x`'s is finite. Signs come out as garbage.
/// It needs sm_86.
template <DType Type>
RADDLE_DEVICE u32 raise_amaxes(u32 amaxes, u32 x) {
  // x * 0 + x turns infinity into NaN, which a maximum passes over.
  if constexpr (Type == DType::f16) {
    asm("{ .reg .b32 t; fma.rn.f16x2 t, %1, %2, %1; max.xorsign.abs.f16x2 %0, %0, t; }"
        : "+r"(amaxes)
        : "r"(x), "r"(0));
  } else if constexpr (Type == DType::bf16) {
    asm("{ .reg .b32 t; fma.rn.bf16x2 t, %1, %2, %1; max.xorsign.abs.bf16x2 %0, %0, t; }"
        : "+r"(amaxes)
        : "r"(x), "r"(0));
  } else {
    asm("{ .reg .b32 t; fma.rn.f32 t, %1, %2, %1; max.xorsign.abs.f32 %0, %0, t; }" : "+r"(amaxes) : "r"(x), "r"(0));
  }
  return amaxes;
}

/// Within 2 units in the last place; results under 2^-126 are flushed to zero.
RADDLE_DEVICE float exp2_approx(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}
RADDLE_DEVICE float reciprocal_approx(float x) {
  float y;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

}  // namespace raddle::detail::arch
