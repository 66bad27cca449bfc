// Host conversions between float and the element types. Every narrowing rounds once, to nearest even.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

#include "raddle/dtype.hpp"

namespace raddle::detail {

/// `value` shifted right by 1 to 31 bits, rounded to nearest even.
constexpr std::uint32_t shift_right_to_even(std::uint32_t value, unsigned bits) {
  return (value + ((1U << (bits - 1)) - 1) + ((value >> bits) & 1U)) >> bits;
}

constexpr bool is_nan_bits(std::uint32_t bits) { return (bits & 0x7fffffffU) > 0x7f800000U; }

constexpr float bf16_to_float(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

/// Any NaN becomes 0x7fff, as on the GPU.
constexpr std::uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return static_cast<std::uint16_t>(is_nan_bits(bits) ? 0x7fffU : shift_right_to_even(bits, 16));
}

constexpr float f16_to_float(std::uint16_t bits) {
  const std::uint32_t sign = (bits & 0x8000U) << 16;
  const std::uint32_t magnitude = bits & 0x7fffU;
  std::uint32_t wide = (magnitude << 13) + ((127U - 15U) << 23);
  if (magnitude >= 0x7c00U) wide |= 0x7f800000U;
  if (magnitude < 0x0400U) wide = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return std::bit_cast<float>(sign | wide);
}

/// Any NaN becomes 0x7fff, as on the GPU.
constexpr std::uint16_t float_to_f16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if (is_nan_bits(bits)) return 0x7fff;
  const std::uint32_t magnitude = bits & 0x7fffffffU;
  const int exponent = static_cast<int>(magnitude >> 23) - 127;
  std::uint32_t narrow = 0;
  if (exponent > 15) {
    narrow = 0x7c00;
  } else if (exponent >= -14) {
    narrow = shift_right_to_even(magnitude - ((127U - 15U) << 23), 13);  // a carry runs on into the exponent
  } else if (exponent >= -25) {
    narrow = shift_right_to_even((magnitude & 0x7fffffU) | 0x800000U, static_cast<unsigned>(-1 - exponent));
  }
  return static_cast<std::uint16_t>(((bits >> 16) & 0x8000U) | narrow);
}

constexpr float fp8_to_float(DType type, std::uint8_t bits) {
  if (type == DType::e5m2) return f16_to_float(static_cast<std::uint16_t>(bits << 8));
  if ((bits & 0x7fU) == 0x7f) return std::numeric_limits<float>::quiet_NaN();
  // Read as an f16, whose exponent's bias is 8 more.
  return f16_to_float(static_cast<std::uint16_t>((bits & 0x80U) << 8 | (bits & 0x7fU) << 7)) * 256;
}

/// Saturates, infinity included. Any NaN becomes 0x7f, as on the GPU.
constexpr std::uint8_t float_to_fp8(DType type, float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if (is_nan_bits(bits)) return 0x7f;
  const bool e4m3 = type == DType::e4m3;
  const int fraction_bits = e4m3 ? 3 : 2;
  const int least_exponent = e4m3 ? -6 : -14;
  const std::uint32_t magnitude = bits & 0x7fffffffU;
  const int below = least_exponent - (static_cast<int>(magnitude >> 23) - 127);
  std::uint32_t narrow = 0;
  if (below <= 0) {
    const std::uint32_t rebased = magnitude - (static_cast<std::uint32_t>(126 + least_exponent) << 23);
    narrow = std::min(shift_right_to_even(rebased, static_cast<unsigned>(23 - fraction_bits)), e4m3 ? 0x7eU : 0x7bU);
  } else if (below <= fraction_bits + 1) {
    narrow =
        shift_right_to_even((magnitude & 0x7fffffU) | 0x800000U, static_cast<unsigned>(23 - fraction_bits + below));
  }
  return static_cast<std::uint8_t>((bits >> 24 & 0x80U) | narrow);
}

/// Keeps 10 bits of the fraction. A NaN stays one.
constexpr float round_to_tf32(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return std::bit_cast<float>(is_nan_bits(bits) ? 0x7fffe000U : shift_right_to_even(bits, 13) << 13);
}

/// Saturates; NaN gives 0.
template <class Integer>
Integer round_to_integer(double value) {
  if (std::isnan(value)) return 0;
  if (value <= std::numeric_limits<Integer>::min()) return std::numeric_limits<Integer>::min();
  if (value >= std::numeric_limits<Integer>::max()) return std::numeric_limits<Integer>::max();
  return static_cast<Integer>(std::nearbyint(value));
}

template <class T>
T read_as(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class T>
void write_as(void* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

/// The element at `address`, exactly.
inline double load_element(DType type, const void* address) {
  switch (type) {
    case DType::f16:
      return f16_to_float(read_as<std::uint16_t>(address));
    case DType::bf16:
      return bf16_to_float(read_as<std::uint16_t>(address));
    case DType::f32:
      return read_as<float>(address);
    case DType::f64:
      return read_as<double>(address);
    case DType::i8:
      return read_as<std::int8_t>(address);
    case DType::e4m3:
    case DType::e5m2:
      return fp8_to_float(type, read_as<std::uint8_t>(address));
    case DType::i64:
      return static_cast<double>(read_as<std::int64_t>(address));
    case DType::i32:
      break;
  }
  return read_as<std::int32_t>(address);
}

/// For the narrower floating-point types, `value` is rounded to f32 first.
inline void store_element(DType type, void* address, double value) {
  switch (type) {
    case DType::f16:
      return write_as(address, float_to_f16(static_cast<float>(value)));
    case DType::bf16:
      return write_as(address, float_to_bf16(static_cast<float>(value)));
    case DType::f32:
      return write_as(address, static_cast<float>(value));
    case DType::f64:
      return write_as(address, value);
    case DType::i8:
      return write_as(address, round_to_integer<std::int8_t>(value));
    case DType::i32:
      return write_as(address, round_to_integer<std::int32_t>(value));
    case DType::e4m3:
    case DType::e5m2:
      return write_as(address, float_to_fp8(type, static_cast<float>(value)));
    case DType::i64:
      return write_as(address, static_cast<std::int64_t>(value));
  }
}

}  // namespace raddle::detail
