#pragma once

#include "kernels/lib/arch/arch.cuh"

namespace raddle::detail {

inline constexpr float kLog2E = 1.44269504F;

/// exp(-x^2 / 2)
RADDLE_DEVICE float bell(float x) { return arch::exp2_approx(arch::multiply(arch::multiply(x, -0.5F * kLog2E), x)); }

/// Beyond this, the normal distribution's tail is under 2^-126.
inline constexpr float kNormalReach = 14;

/// Phi(-a) for `a` up to kNormalReach. Its logarithm is a minimax polynomial, whose terms come highest first, without
/// the constant.
template <class... Terms>
RADDLE_DEVICE float normal_tail(float a, float power, Terms... terms) {
  ((power = arch::multiply_add(a, power, terms)), ...);
  return arch::exp2_approx(arch::multiply_add(a, power, -1.0F));
}

/// Phi(x), within 1.2e-7.
RADDLE_DEVICE float normal_share(float x) {
  const float tail = normal_tail(arch::capped_magnitude(x, kNormalReach), 1.77554471e-5F, -6.47759762e-4F,
                                 7.72404885e-3F, -5.29267446e-2F, -0.459082733F, -1.15111686F);
  return x < 0 ? tail : arch::add(1.0F, -tail);
}

/// x Phi(x). Beside its rounding, it is within 1e-6 and within 2^-20 of x. The fit is to those bounds, which saves a
/// term.
RADDLE_DEVICE float gelu(float x) {
  const float a = arch::capped_magnitude(x, kNormalReach);
  const float tail = normal_tail(a, -5.02875852e-4F, 7.30175686e-3F, -5.23929277e-2F, -0.45936216F, -1.15107183F);
  return arch::multiply_add(-a, tail, arch::positive_part(x));
}

RADDLE_DEVICE float sigmoid(float x) {
  return arch::reciprocal_approx(arch::add(1.0F, arch::exp2_approx(arch::multiply(x, -kLog2E))));
}

/// In f64, both are as accurate as the library's functions. Below -40, Phi(x) is 0.
RADDLE_DEVICE double gelu(double x) {
  return x < -40 ? 0 : arch::multiply(arch::multiply(x, 0.5), arch::erfc(arch::multiply(x, -0.70710678118654752)));
}
RADDLE_DEVICE double sigmoid(double x) { return 1 / arch::add(1.0, arch::exp(-x)); }

/// cap tanh(x / cap), within 3e-6 of itself. Near 0 the sigmoid would cancel, so a series takes its place.
RADDLE_DEVICE float soft_cap(float x, float cap, float inverse_cap) {
  const float ratio = arch::multiply(x, inverse_cap);
  const float square = arch::multiply(ratio, ratio);
  const float series = arch::multiply_add(square, arch::multiply_add(square, 2.0F / 15, -1.0F / 3), 1.0F);
  const float tanh = arch::multiply_add(sigmoid(arch::add(ratio, ratio)), 2.0F, -1.0F);
  return square < 1.0F / 64 ? arch::multiply(x, series) : arch::multiply(cap, tanh);
}

template <Activation Kind, class T>
RADDLE_DEVICE T activate(T x) {
  if constexpr (Kind == Activation::relu) {
    return x < 0 ? T{0} : x;
  } else if constexpr (Kind == Activation::gelu) {
    return gelu(x);
  } else if constexpr (Kind == Activation::silu) {
    return arch::multiply(x, sigmoid(x));
  } else {
    static_assert(Kind == Activation::none);
    return x;
  }
}

}  // namespace raddle::detail
