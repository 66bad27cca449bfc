// Random data, expected results and their comparison, one element at a time. The host and the GPU run the same code.
#pragma once

#ifdef __CUDACC__
#include "src/internal/device.cuh"
#else
#include <bit>
#include <cmath>

#include "src/internal/host.hpp"
#endif

namespace raddle::detail::cli {

/// No value is larger in magnitude.
inline constexpr int kLargestInteger = 127;
inline constexpr float kLargestReal = 65504;  // f16's largest
inline constexpr double kLargestNormal = 6;

/// A batch of matrices. Strides count elements.
struct Strided {
  void* data = nullptr;
  DType type = DType::f32;
  i64 row_stride = 0;
  i64 column_stride = 0;
  i64 batch_stride = 0;

  [[nodiscard]] RADDLE_DEVICE i64 offset(i64 batch, i64 row, i64 column) const {
    return batch * batch_stride + row * row_stride + column * column_stride;
  }
};

/// `copies` packed arrays of `count` elements, each `ld` elements after the one before.
struct Copies {
  void* data = nullptr;
  DType type = DType::f32;
  i64 count = 0;
  i64 ld = 0;
  int copies = 1;
};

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

/// Gives every copy the same values.
struct FillJob {
  Copies target;
  u64 seed = 0;
  bool tf32 = false;  // only values that tf32 holds, so that the product does not depend on how they are rounded
  Distribution distribution{};
  float density = 1;  // the share of the elements that are not set to 0
  i64 line = 1;       // a matrix's contiguous extent
  i64 lines = 1;      // and its other one
};

/// The scales of A, or of B's transpose. Without data they are 1.
struct Factors {
  Strided grid;  // of f32s, with a column for each block of K
  int rows = 1;  // that share one

  [[nodiscard]] RADDLE_DEVICE double at(i64 batch, i64 row, i64 k) const {
    if (grid.data == nullptr) return 1;
    return static_cast<const float*>(grid.data)[grid.offset(batch, row / rows, k / kScaleBlock)];
  }
};

/// A result may differ from the expected x by absolute + relative * |x|, once both are clamped to +-limit.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
  double limit = 0;

  [[nodiscard]] RADDLE_DEVICE double at(double x) const { return absolute + relative * fabs(x); }
};

/// The ways in which an f32 epilogue may overflow before its activation, as bits.
inline constexpr u32 kOverflowsUp = 1;
inline constexpr u32 kOverflowsDown = 2;

/// Computes D in f64, before any output scale. An absent C or bias has no data.
struct ReferenceJob {
  Strided a;
  Strided b;
  Strided c;
  Strided bias;
  Strided d;  // of doubles, whatever its type says
  i64 m = 0;
  i64 n = 0;
  i64 k = 0;
  i64 batch = 0;
  double alpha = 1;
  double beta = 0;
  Activation activation = Activation::none;
  Factors a_scales{};
  Factors b_scales{};
  u8* overflows = nullptr;     // receives those ways, laid out like `d`; null for an integer D
  Tolerance product{};         // of alpha times a sum, in f32 or f64
  bool scales_follow = false;  // the scales multiply that product, and not the sum
};

/// Zero bits mean that nothing is wrong.
struct Tally {
  unsigned long long wrong = 0;  // NOLINT(google-runtime-int): the type of CUDA's atomics
  unsigned long long last = 0;   // NOLINT(google-runtime-int): the highest offset of a wrong element
  u32 peak = 0;                  // the bits of the largest expected magnitude, as an f32
  u32 least_peak = 0;            // likewise, among the elements that no overflow can turn to 0
  u32 overflows = 0;             // the ways of all elements; found with the peaks
};

struct CompareJob {
  Copies result;
  const double* expected = nullptr;
  Tolerance tolerance;
  double scale = 1;  // of what is expected
  bool finds_peak = false;
  const u8* overflows = nullptr;  // as in ReferenceJob
  Activation activation = Activation::none;
  Tally* total = nullptr;  // added to
};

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
  const Distribution& from = job.distribution;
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

/// `type` is a float type.
RADDLE_DEVICE u32 rounded_bits(DType type, float value) {
  if (type == DType::f32) return bits_of(value);
  return is_fp8(type) ? narrow_to_fp8(type, value) : narrow(type, value);
}

/// A random value gets random bits below those of f32 too, so that a product in f32 cannot pass for one in f64.
RADDLE_DEVICE u64 f64_bits(const Distribution& from, float value, u64 word) {
  const bool is_random = from.kind <= Distribution::Kind::gaussian && from.grain == 0 && from.spread != 0 && value != 0;
  return __builtin_bit_cast(u64, static_cast<double>(value)) | (is_random ? random_word(word, 0) >> 35 : 0);
}

RADDLE_DEVICE u64 random_bits(const FillJob& job, i64 index) {
  const DType type = job.target.type;
  const u64 word = random_word(job.seed, index);
  const bool integer = type == DType::i8 || type == DType::i32;
  if (integer && job.distribution.kind == Distribution::Kind::standard) {
    return static_cast<u32>(word >> 32) % (2 * kLargestInteger + 1) - kLargestInteger;
  }
  const float value = drawn_value(job, index, word);
  if (type == DType::f64) return f64_bits(job.distribution, value, word);
  if (integer) return static_cast<u32>(static_cast<int>(fminf(fmaxf(rintf(value), -kLargestInteger), kLargestInteger)));
  return type == DType::f32 && job.tf32 ? bits_of(value) & 0xffffe000U : rounded_bits(type, value);
}

RADDLE_DEVICE void fill_element(const FillJob& job, i64 index) {
  const Copies& target = job.target;
  const u64 bits = random_bits(job, index);
  for (int copy = 0; copy < target.copies; ++copy) {
    store_bits(target.data, target.type, copy * target.ld + index, bits);
  }
}

RADDLE_DEVICE double activate(Activation activation, double x) {
  if (activation == Activation::relu) return x < 0 ? 0 : x;
  if (activation == Activation::gelu) return x * erfc(x * -0.70710678118654752) / 2;
  if (activation == Activation::silu) return x / (1 + exp(-x));
  return x;
}

/// `error` is how far f32 arithmetic may be from `value`.
RADDLE_DEVICE u32 ways_past(double limit, double value, double error) {
  return (value + error >= limit ? kOverflowsUp : 0) | (value - error <= -limit ? kOverflowsDown : 0);
}

/// Turns one element of the bare product, already in `job.d`, into the expected result.
RADDLE_DEVICE void finish_element(const ReferenceJob& job, i64 index) {
  const i64 column = index % job.n;
  const i64 row = index / job.n % job.m;
  const i64 batch = index / job.n / job.m;
  const i64 offset = job.d.offset(batch, row, column);
  double& element = static_cast<double*>(job.d.data)[offset];
  const double product = job.alpha * element;
  double value = product;
  if (job.c.data != nullptr) value += job.beta * load(job.c.data, job.c.type, job.c.offset(batch, row, column));
  if (job.bias.data != nullptr) value += load(job.bias.data, job.bias.type, job.bias.offset(batch, row, column));
  element = activate(job.activation, value);
  if (job.overflows == nullptr) return;
  const double first =
      job.scales_follow ? product / (job.a_scales.at(batch, row, 0) * job.b_scales.at(batch, column, 0)) : product;
  job.overflows[offset] = static_cast<u8>(ways_past(job.product.limit, first, job.product.at(first)) |
                                          ways_past(job.product.limit, value, job.product.at(product)));
}

/// NaN passes through.
RADDLE_DEVICE double clamped(double value, double limit) {
  if (value > limit) return limit;
  return value < -limit ? -limit : value;
}

/// What the activation makes of the infinity that an overflow leaves.
RADDLE_DEVICE double after_overflow(Activation activation, u32 way) {
  const double infinity = float_of(0x7f800000);
  if (way == kOverflowsUp) return infinity;
  if (activation == Activation::none) return -infinity;
  return activation == Activation::silu ? float_of(0x7fffffff) : 0;
}

/// Whether `bits` are exactly what an overflow in one of these ways stores. The NaN of an unwritten element is not.
RADDLE_DEVICE bool is_overflow(u32 ways, Activation activation, double scale, DType type, u64 bits) {
  if (bits == ~u64{0} >> (64 - 8 * size_of(type))) return false;
  const double result = decode(type, bits);
  for (u32 way = kOverflowsUp; way <= kOverflowsDown; ++way) {
    if ((ways & way) == 0) continue;
    const double value = scale * after_overflow(activation, way);
    const bool stores_nan = value != value || (is_fp8(type) && value != 0);  // fp8 stores infinity as NaN
    if (stores_nan ? result != result : result == value) return true;
  }
  return false;
}

RADDLE_DEVICE void compare_element(const CompareJob& job, i64 index, Tally& tally) {
  const Copies& result = job.result;
  const u32 ways = job.overflows == nullptr ? 0 : job.overflows[index];
  if (job.finds_peak) {
    const u32 magnitude = bits_of(fabsf(static_cast<float>(job.expected[index])));
    if (magnitude > tally.peak) tally.peak = magnitude;
    const bool may_vanish = (ways & kOverflowsDown) != 0 && after_overflow(job.activation, kOverflowsDown) == 0;
    if (!may_vanish && magnitude > tally.least_peak) tally.least_peak = magnitude;
    tally.overflows |= ways;
  }
  const double expected = clamped(job.scale * job.expected[index], job.tolerance.limit);
  const double allowed = job.tolerance.at(expected);
  for (int copy = 0; copy < result.copies; ++copy) {
    const i64 offset = copy * result.ld + index;
    const u64 bits = load_bits(result.data, result.type, offset);
    if (fabs(clamped(decode(result.type, bits), job.tolerance.limit) - expected) <= allowed) continue;
    if (is_overflow(ways, job.activation, job.scale, result.type, bits)) continue;
    ++tally.wrong;
    if (static_cast<u64>(offset) > tally.last) tally.last = static_cast<u64>(offset);
  }
}

/// The shape of the GPU's launches.
inline constexpr int kCheckThreads = 256;
inline constexpr int kReferenceTile = 128;

}  // namespace raddle::detail::cli
