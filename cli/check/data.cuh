// Random data, one element at a time.
#pragma once

#include "cli/check/elements.cuh"

namespace raddle::detail::cli {

/// No value is larger in magnitude.
inline constexpr int kLargestInteger = 127;
inline constexpr float kLargestReal = 65504;  // f16's largest
inline constexpr double kLargestNormal = 6;

/// A value is offset + spread * x. The kind says what x is.
struct Distribution {
  enum class Kind : u8 {
    standard,    // normal; for integers, uniform over all that are allowed
    uniform,     // from 0 to 1
    gaussian,    // normal
    sequential,  // the element's place in memory
    identity,    // 1 on the diagonal, else 0
  };

  Kind kind = Kind::standard;
  float offset = 0;
  float spread = 1;
  float grain = 0;  // values are rounded to multiples of this, unless it is 0
};

struct FillJob {
  void* data = nullptr;
  DType type = DType::f32;
  i64 count = 0;
  u64 seed = 0;
  bool tf32 = false;  // only values that tf32 holds, so that the product does not depend on how they are rounded
  Distribution from{};
  float density = 1;  // the share of the elements that are not set to 0
  i64 line = 1;       // a matrix's contiguous extent
  i64 lines = 1;      // and its other one
};

/// SplitMix64's output at any position, so that no element depends on another.
RADDLE_DEVICE u64 random_word(u64 seed, i64 index) {
  u64 word = (seed << 48) + (seed >> 16) + (static_cast<u64>(index) + 1) * 0x9e3779b97f4a7c15UL;
  word = (word ^ (word >> 30)) * 0xbf58476d1ce4e5b9UL;
  word = (word ^ (word >> 27)) * 0x94d049bb133111ebUL;
  return word ^ (word >> 31);
}

inline constexpr float kUnit = 1.0F / (1 << 24);

/// From 0 up to 1.
RADDLE_DEVICE float random_fraction(u64 word) { return static_cast<float>(static_cast<u32>(word >> 40)) * kUnit; }

/// Box and Muller's transform.
RADDLE_DEVICE float random_normal(u64 word) {
  const float radius = sqrtf(-2 * logf(static_cast<float>(static_cast<u32>(word >> 40) + 1) * kUnit));
  return radius * cosf(6.2831853F * kUnit * static_cast<float>(static_cast<u32>(word) >> 8));
}

RADDLE_DEVICE float drawn_value(const FillJob& job, i64 index, u64 word) {
  using Kind = Distribution::Kind;
  const Distribution& from = job.from;
  if (job.density < 1 && random_fraction(random_word(word, index)) >= job.density) return 0;
  float x = 0;
  if (from.kind == Kind::identity) {
    x = index / job.line % job.lines == index % job.line ? 1 : 0;
  } else if (from.kind == Kind::sequential) {
    x = static_cast<float>(index);
  } else {
    x = from.kind == Kind::uniform ? random_fraction(word) : random_normal(word);
  }
  const float value = from.offset + from.spread * x;
  return fminf(fmaxf(from.grain > 0 ? rintf(value / from.grain) * from.grain : value, -kLargestReal), kLargestReal);
}

/// A random value gets random bits below those of f32 too, so that a product in f32 cannot pass for one in f64.
RADDLE_DEVICE u64 f64_bits(const Distribution& from, float value, u64 word) {
  const bool is_random = from.kind <= Distribution::Kind::gaussian && from.grain == 0 && from.spread != 0 && value != 0;
  return __builtin_bit_cast(u64, static_cast<double>(value)) | (is_random ? random_word(word, 0) >> 35 : 0);
}

RADDLE_DEVICE u64 random_bits(const FillJob& job, i64 index) {
  const DType type = job.type;
  const u64 word = random_word(job.seed, index);
  const bool integer = type == DType::i8 || type == DType::i32;
  if (integer && job.from.kind == Distribution::Kind::standard) {
    return static_cast<u32>(word >> 32) % (2 * kLargestInteger + 1) - kLargestInteger;
  }
  const float value = drawn_value(job, index, word);
  if (type == DType::f64) return f64_bits(job.from, value, word);
  if (integer) return static_cast<u32>(static_cast<int>(fminf(fmaxf(rintf(value), -kLargestInteger), kLargestInteger)));
  return type == DType::f32 && job.tf32 ? bits_of(value) & 0xffffe000U : rounded_bits(type, value);
}

RADDLE_DEVICE void fill_element(const FillJob& job, i64 index) {
  store_bits(job.data, job.type, index, random_bits(job, index));
}

}  // namespace raddle::detail::cli
