// Elements of strided matrices.
#pragma once

#include "kernels/lib/arch/arch.cuh"
#include "kernels/lib/strided.cuh"

namespace raddle::detail {

template <DType Type>
RADDLE_DEVICE auto widen(Bits<size_of(Type)> bits) {
  if constexpr (Type == DType::f16) {
    return arch::widen_f16(bits);
  } else if constexpr (Type == DType::bf16) {
    return __builtin_bit_cast(float, u32{bits} << 16);
  } else if constexpr (Type == DType::f32) {
    return __builtin_bit_cast(float, bits);
  } else if constexpr (Type == DType::f64) {
    return __builtin_bit_cast(double, bits);
  } else {
    return static_cast<double>(static_cast<int>(bits));
  }
}

/// The second of two 16-bit elements. For bf16 that is one instruction, where taking it out first makes two.
template <DType Type>
RADDLE_DEVICE float widen_high(u32 pair) {
  if constexpr (Type == DType::bf16) return __builtin_bit_cast(float, pair & 0xffff0000);
  return widen<Type>(static_cast<u16>(pair >> 16));
}

template <class T, class Void>
RADDLE_DEVICE T* element_at(const Strided<Void>& matrix, TileOrigin at) {
  return static_cast<T*>(matrix.data) +
         (at.batch * matrix.batch_stride + at.row * matrix.row_stride + at.column * matrix.column_stride);
}

/// How many of `extent` elements there are from `first` on.
constexpr int count_from(u32 first, u32 extent) { return first < extent ? static_cast<int>(extent - first) : 0; }

/// arch::shuffle() for any value of 4 or 8 bytes.
template <class T>
RADDLE_DEVICE T from_lane(T value, int lane) {
  if constexpr (sizeof(T) == 4) {
    return bit_cast<T>(arch::shuffle(__builtin_bit_cast(int, value), lane));
  } else {
    const auto words = bit_cast<Vector<int, 2>>(value);
    return bit_cast<T>(Vector<int, 2>{arch::shuffle(words[0], lane), arch::shuffle(words[1], lane)});
  }
}

/// Joins `value` over the lanes whose numbers differ from this one's only in the bits from `Low` up to `High`. The
/// whole warp calls this.
template <int Low, int High, class T, class Join>
RADDLE_DEVICE T across_lanes(T value, Join join) {
  RADDLE_UNROLL
  for (int bit = Low; bit < High; bit *= 2) {
    value = join(value, from_lane(value, (arch::thread_index() % kWarpSize) ^ bit));
  }
  return value;
}

/// The bits of magnitudes are in the order of their values, with NaN on top.
template <int Low = 1, int High = kWarpSize>
RADDLE_DEVICE u32 largest_among_lanes(u32 value) {
  return across_lanes<Low, High>(value, [](u32 a, u32 b) { return max(a, b); });
}

template <int Lanes = kWarpSize, class T>
RADDLE_DEVICE T sum_of_lanes(T value) {
  return across_lanes<1, Lanes>(value, [](T a, T b) { return a + b; });
}

RADDLE_DEVICE i64 read_integer(const Integers& array, int row, int column) {
  const i64 offset = row * array.matrix.row_stride + column * array.matrix.column_stride;
  return array.wide ? arch::load_global(static_cast<const i64*>(array.matrix.data) + offset)
                    : arch::load_global(static_cast<const int*>(array.matrix.data) + offset);
}

/// Shows the compiler that the whole warp has one value, and makes it work that value out here.
template <class T>
RADDLE_DEVICE T uniform(T value) {
  return static_cast<T>(arch::shuffle(static_cast<int>(value), 0));
}

}  // namespace raddle::detail
