// A GEMM's expected result, and its comparison with the real one, an element at a time.
#pragma once

#include "cli/check/elements.cuh"

namespace raddle::detail::cli {

/// The shape of the GPU's launches.
inline constexpr int kCheckThreads = 256;
inline constexpr int kReferenceTile = 128;

/// A batch of matrices. Strides count elements.
struct Strided {
  const void* data = nullptr;
  DType type = DType::f32;
  i64 batch_stride = 0;
  i64 row_stride = 0;
  i64 column_stride = 0;

  [[nodiscard]] RADDLE_DEVICE i64 offset(i64 batch, i64 row, i64 column) const {
    return batch * batch_stride + row * row_stride + column * column_stride;
  }
  [[nodiscard]] RADDLE_DEVICE double at(i64 batch, i64 row, i64 column, double without_data = 0) const {
    return data == nullptr ? without_data : load(data, type, offset(batch, row, column));
  }
};

/// A, or B's transpose.
struct Factor {
  Strided values;
  Strided scales;  // with a column for each block of K
  bool rows_share_scales = false;

  [[nodiscard]] RADDLE_DEVICE double at(i64 batch, i64 row, i64 k) const {
    return values.at(batch, row, k) * scales.at(batch, rows_share_scales ? row / kScaleBlock : row, k / kScaleBlock, 1);
  }
};

/// A result may differ from the expected x by absolute + relative * |x|, once both are clamped to +-limit.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
  double limit = 0;

  [[nodiscard]] RADDLE_DEVICE double at(double x) const { return absolute + relative * fabs(x); }
  /// NaN passes through.
  [[nodiscard]] RADDLE_DEVICE double clamped(double x) const { return x > limit ? limit : x < -limit ? -limit : x; }
};

/// The ways in which an f32 epilogue may overflow before its activation, as bits.
inline constexpr u32 kOverflowsUp = 1;
inline constexpr u32 kOverflowsDown = 2;

/// What a comparison finds. All zeros mean that nothing is wrong.
struct Tally {
  i64 wrong;
  i64 last;  // the highest index of a wrong element, which is `found` and should be `expected`
  double found;
  double expected;
  double peak;        // the largest expected magnitude, before any output scale
  double least_peak;  // likewise, among the elements that no overflow can turn to 0
  u32 overflows;      // the ways of all elements

  RADDLE_DEVICE void add(const Tally& other) {
    const Tally sum = other.wrong > 0 && other.last >= last ? other : *this;
    *this = {wrong + other.wrong,
             sum.last,
             sum.found,
             sum.expected,
             fmax(peak, other.peak),
             fmax(least_peak, other.least_peak),
             overflows | other.overflows};
  }
};

/// A dense GEMM, or one group of a grouped one. An absent C or bias has no data.
struct GemmJob {
  Factor a;
  Factor b;
  Strided c;
  Strided bias;
  Strided d;
  i64 m = 0;
  i64 n = 0;
  i64 k = 0;
  i64 batch = 1;
  double alpha = 1;
  double beta = 0;
  Activation activation = Activation::none;
  double output_scale = 1;
  bool scales_follow = false;  // the scales multiply alpha times a sum, and not the sum's terms
  double* sums = nullptr;      // of A B, row-major
  Tolerance of_product{};      // of alpha times a sum, in f32 or f64
  Tolerance of_result{};
  int sets = 1;  // each has a D, which lies this many elements after the one before:
  i64 set_stride = 0;
  Tally* tallies = nullptr;  // on a GPU, one for each block

  [[nodiscard]] RADDLE_DEVICE i64 elements() const { return batch * m * n; }
  [[nodiscard]] RADDLE_DEVICE double& sum(i64 matrix, i64 i, i64 j) const { return sums[(matrix * m + i) * n + j]; }
};

RADDLE_DEVICE double activate(Activation activation, double x) {
  if (activation == Activation::relu) return x < 0 ? 0 : x;
  if (activation == Activation::gelu) return x * erfc(x * -0.70710678118654752) / 2;
  return activation == Activation::silu ? x / (1 + exp(-x)) : x;
}

/// `error` is how far f32 arithmetic may be from `value`.
RADDLE_DEVICE u32 ways_past(double limit, double value, double error) {
  return (value + error >= limit ? kOverflowsUp : 0) | (value - error <= -limit ? kOverflowsDown : 0);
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
    const double value = scale * after_overflow(activation, way);
    const bool stores_nan = value != value || (is_fp8(type) && value != 0);  // fp8 stores infinity as NaN
    if ((ways & way) != 0 && (stores_nan ? result != result : result == value)) return true;
  }
  return false;
}

/// Applies the epilogue to one of the sums, and holds that element of every set against it.
RADDLE_DEVICE Tally compare_element(const GemmJob& job, i64 index) {
  const i64 column = index % job.n;
  const i64 row = index / job.n % job.m;
  const i64 batch = index / job.n / job.m;
  const double product = job.alpha * job.sums[index];
  const double value = product + job.beta * job.c.at(batch, row, column) + job.bias.at(batch, row, column);
  const double scales = job.scales_follow ? job.a.scales.at(batch, row, 0) * job.b.scales.at(batch, column, 0) : 1;
  const u32 ways = ways_past(job.of_product.limit, product / scales, job.of_product.at(product / scales)) |
                   ways_past(job.of_product.limit, value, job.of_product.at(product));
  const bool may_vanish = (ways & kOverflowsDown) != 0 && after_overflow(job.activation, kOverflowsDown) == 0;
  const double result = activate(job.activation, value);
  Tally tally{0, index, 0, job.output_scale * result, fabs(result), may_vanish ? 0 : fabs(result), ways};
  const double expected = job.of_result.clamped(tally.expected);
  for (int set = 0; set < job.sets; ++set) {
    const u64 bits = load_bits(job.d.data, job.d.type, set * job.set_stride + job.d.offset(batch, row, column));
    if (fabs(job.of_result.clamped(decode(job.d.type, bits)) - expected) <= job.of_result.at(expected)) continue;
    if (is_overflow(ways, job.activation, job.output_scale, job.d.type, bits)) continue;
    ++tally.wrong;
    tally.found = decode(job.d.type, bits);
  }
  return tally;
}

}  // namespace raddle::detail::cli
