#pragma once

#include "kernels/arch/arch.cuh"

namespace raddle::detail {

inline constexpr float kLog2E = 1.44269504F;

/// exp(-x^2 / 2)
RADDLE_DEVICE float bell(float x) { return arch::exp2_approx(arch::multiply(arch::multiply(x, -0.5F * kLog2E), x)); }

/// Beyond this, the normal distribution's tail is under 2^-126.
inline constexpr float kNormalReach = 14;

/// Phi(-a) for `a` up to kNormalReach, within 1.2e-7. Its logarithm is a minimax polynomial, weighted by the result.
RADDLE_DEVICE float normal_tail(float a) {
  float power = arch::multiply_add(a, 1.77554471e-5F, -6.47759762e-4F);
  power = arch::multiply_add(a, power, 7.72404885e-3F);
  power = arch::multiply_add(a, power, -5.29267446e-2F);
  power = arch::multiply_add(a, power, -0.459082733F);
  power = arch::multiply_add(a, power, -1.15111686F);
  return arch::exp2_approx(arch::multiply_add(a, power, -1.0F));
}

/// Phi(x)
RADDLE_DEVICE float normal_share(float x) {
  const float tail = normal_tail(arch::capped_magnitude(x, kNormalReach));
  return x < 0 ? tail : arch::add(1.0F, -tail);
}

RADDLE_DEVICE float sigmoid(float x) {
  return arch::reciprocal_approx(arch::add(1.0F, arch::exp2_approx(arch::multiply(x, -kLog2E))));
}

template <Activation Kind, class T>
RADDLE_DEVICE T activate(T x) {
  if constexpr (Kind == Activation::relu) {
    return x < 0 ? T{0} : x;
  } else if constexpr (Kind == Activation::gelu) {
    const float a = arch::capped_magnitude(x, kNormalReach);
    return arch::multiply_add(-a, normal_tail(a), arch::positive_part(x));
  } else if constexpr (Kind == Activation::silu) {
    return arch::multiply(x, sigmoid(x));
  } else {
    return x;
  }
}

}  // namespace raddle::detail
