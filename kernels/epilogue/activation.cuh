#pragma once

#include "kernels/arch/arch.cuh"

namespace raddle::detail {

inline constexpr float kLog2E = 1.44269504F;

/// exp(-x^2 / 2)
RADDLE_DEVICE float bell(float x) { return arch::exp2_approx(arch::multiply(arch::multiply(x, -0.5F * kLog2E), x)); }

/// Phi(x), with erfc by formula 7.1.26 of Abramowitz and Stegun, whose error is under 1.5e-7.
RADDLE_DEVICE float normal_share(float x) {
  const float t = arch::reciprocal_approx(arch::multiply_add(x < 0 ? -x : x, 0.3275911F * 0.70710678F, 1.0F));
  float series = arch::multiply_add(t, 0.5F * 1.061405429F, 0.5F * -1.453152027F);
  series = arch::multiply_add(t, series, 0.5F * 1.421413741F);
  series = arch::multiply_add(t, series, 0.5F * -0.284496736F);
  series = arch::multiply_add(t, series, 0.5F * 0.254829592F);
  const float tail = arch::multiply(arch::multiply(t, series), bell(x));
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
    return arch::multiply(x, normal_share(x));
  } else if constexpr (Kind == Activation::silu) {
    return arch::multiply(x, sigmoid(x));
  } else {
    return x;
  }
}

}  // namespace raddle::detail
