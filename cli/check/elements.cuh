// Reads and writes elements of any type, with none of the kernels' code. All in this folder runs on the host and the
// GPU.
#pragma once

#ifdef __CUDACC__
#include "src/internal/device.cuh"
#else
#include "src/internal/host.hpp"
#endif

namespace raddle::detail::cli {

#ifdef __CUDACC__
RADDLE_DEVICE float float_of(u32 bits) { return __uint_as_float(bits); }
RADDLE_DEVICE u32 bits_of(float value) { return __float_as_uint(value); }
RADDLE_DEVICE float widen_half(u16 bits) { return arch::widen_f16(bits); }
RADDLE_DEVICE u32 narrow(DType type, float value) {
  return type == DType::f16 ? arch::pack_pair<DType::f16>(value, 0) : arch::pack_pair<DType::bf16>(value, 0);
}
#else
inline float float_of(u32 bits) { return std::bit_cast<float>(bits); }
inline u32 bits_of(float value) { return std::bit_cast<u32>(value); }
inline float widen_half(u16 bits) { return f16_to_float(bits); }
inline u32 narrow(DType type, float value) { return type == DType::f16 ? float_to_f16(value) : float_to_bf16(value); }
#endif

RADDLE_DEVICE float power_of_two(int exponent) { return float_of(static_cast<u32>(exponent + 127) << 23); }

/// Saturates. It counts steps from 0, since GPUs before sm_89 have no instruction for this.
RADDLE_DEVICE u32 narrow_to_fp8(DType type, float value) {
  const int fraction = type == DType::e4m3 ? 3 : 2;
  const int least = type == DType::e4m3 ? -6 : -14;
  const float magnitude = fminf(fabsf(value), largest_finite(type));
  const int own = static_cast<int>(bits_of(magnitude) >> 23) - 127;
  const int exponent = own > least ? own : least;
  const int steps = static_cast<int>(rintf(magnitude * power_of_two(fraction - exponent)));
  return (bits_of(value) >> 31 << 7) | static_cast<u32>(((exponent - least) << fraction) + steps);
}

RADDLE_DEVICE float widen_e4m3(u32 bits) {
  const int steps = static_cast<int>(bits & 0x7f);
  if (steps == 0x7f) return float_of(0x7fffffff);
  const int doublings = steps < 16 ? 0 : steps / 8 - 1;
  const float magnitude = static_cast<float>(steps - 8 * doublings) * power_of_two(doublings - 9);
  return (bits & 0x80) != 0 ? -magnitude : magnitude;
}

/// `type` is a float type.
RADDLE_DEVICE u32 rounded_bits(DType type, float value) {
  if (type == DType::f32) return bits_of(value);
  return is_fp8(type) ? narrow_to_fp8(type, value) : narrow(type, value);
}

RADDLE_DEVICE double decode(DType type, u64 element) {
  if (type == DType::f64) return __builtin_bit_cast(double, element);
  const auto bits = static_cast<u32>(element);
  if (type == DType::e4m3) return widen_e4m3(bits);
  if (type == DType::e5m2) return widen_half(static_cast<u16>(bits << 8));
  if (type == DType::bf16) return float_of(bits << 16);
  if (type == DType::f16) return widen_half(static_cast<u16>(bits));
  if (type == DType::f32) return float_of(bits);
  return type == DType::i8 ? static_cast<signed char>(bits) : static_cast<int>(bits);
}

RADDLE_DEVICE u64 load_bits(const void* data, DType type, i64 offset) {
  if (size_of(type) == 1) return static_cast<const u8*>(data)[offset];
  if (size_of(type) == 2) return static_cast<const u16*>(data)[offset];
  if (size_of(type) == 4) return static_cast<const u32*>(data)[offset];
  return static_cast<const u64*>(data)[offset];
}

RADDLE_DEVICE double load(const void* data, DType type, i64 offset) {
  return decode(type, load_bits(data, type, offset));
}

RADDLE_DEVICE void store_bits(void* data, DType type, i64 offset, u64 bits) {
  if (size_of(type) == 1) {
    static_cast<u8*>(data)[offset] = static_cast<u8>(bits);
  } else if (size_of(type) == 2) {
    static_cast<u16*>(data)[offset] = static_cast<u16>(bits);
  } else if (size_of(type) == 4) {
    static_cast<u32*>(data)[offset] = static_cast<u32>(bits);
  } else {
    static_cast<u64*>(data)[offset] = bits;
  }
}

}  // namespace raddle::detail::cli
