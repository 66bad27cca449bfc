// Elements of strided matrices.
#pragma once

#include "kernels/arch/arch.cuh"
#include "kernels/params.cuh"
#include "kernels/schedule/scheduler.cuh"

namespace raddle::detail {

template <DType Type>
RADDLE_DEVICE auto widen(Bits<size_of(Type)> bits) {
  if constexpr (Type == DType::f16) {
    return arch::widen_f16(bits);
  } else if constexpr (Type == DType::bf16) {
    return __builtin_bit_cast(float, u32{bits} << 16);
  } else if constexpr (Type == DType::f32) {
    return __builtin_bit_cast(float, bits);
  } else {
    return static_cast<double>(static_cast<int>(bits));
  }
}

template <class T, class Void>
RADDLE_DEVICE T* element_at(const Strided<Void>& matrix, TileOrigin at) {
  return static_cast<T*>(matrix.data) +
         (at.batch * matrix.batch_stride + at.row * matrix.row_stride + at.column * matrix.column_stride);
}

/// The largest `value` among the lanes whose numbers differ from this one's only in the bits from `Low` up to `High`.
/// The whole warp calls this. The bits of magnitudes are in the order of their values, with NaN on top.
template <int Low = 1, int High = kWarpSize>
RADDLE_DEVICE u32 largest_among_lanes(u32 value) {
  RADDLE_UNROLL
  for (int bit = Low; bit < High; bit *= 2) {
    const int other = arch::shuffle(static_cast<int>(value), (arch::thread_index() % kWarpSize) ^ bit);
    value = larger(value, static_cast<u32>(other));
  }
  return value;
}

}  // namespace raddle::detail
