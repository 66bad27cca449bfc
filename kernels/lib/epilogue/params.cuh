// An epilogue's arguments.
#pragma once

#include "kernels/lib/epilogue/config.cuh"
#include "kernels/lib/strided.cuh"

namespace raddle::detail {

struct ExtraParam {
  Strided<const void> matrix;
  float number = 0;
};

/// alpha and beta.
template <class Real>
struct Coefficients {
  BasicScalarParam<Real> alpha;
  BasicScalarParam<Real> beta;
};

struct EpilogueParams {
  Strided<void> d;
  Strided<const void> c;
  Strided<const void> bias;
  union {
    Coefficients<float> in_f32{};
    Coefficients<double> in_f64;  // beside an f64 D
  };
  u32 m = 0;
  u32 n = 0;
  Strided<const void> a_scales;  // (m, k), in blocks
  Strided<const void> b_scales;  // (n, k)
  ScalarParam output_scale;
  u32* amax = nullptr;
  ExtraParam extras[kMostExtras];

  template <class Real>
  [[nodiscard]] constexpr const Coefficients<Real>& coefficients() const {
    if constexpr (sizeof(Real) == 8) {
      return in_f64;
    } else {
      return in_f32;
    }
  }
  [[nodiscard]] constexpr const Strided<const void>& residual(int number) const {
    return number == kResidualC ? c : extras[number].matrix;
  }
};

/// Neighbouring features of a gate that are handled together, by 8 lanes.
inline constexpr int kFeatureBlock = 64;

/// Rows are tokens, or an experts layer's sorted pairs of token and expert. I is the width.
struct GateParams {
  Strided<const void> input;       // what the GEMM gave, unless this is its epilogue
  Strided<void> kept;              // 2I: the gate and the up projection. Forward, it is written if it is set.
  Strided<void> hidden;            // I: the activation; in the gradient, times the row's weight
  Strided<void> hidden_scales;     // if set, `hidden` is e4m3
  Strided<void> gradient;          // 2I: of `kept`
  const float* weights = nullptr;  // these three only in an experts layer
  float* dots = nullptr;           // for each row and block of features: its part of the weight's gradient
  const int* end = nullptr;        // the number of rows that have an expert
  u32 rows = 0;
  u32 width = 0;
  float alpha = 0;
  float limit = 0;
};

/// A tile keeps a row's reference unless a logit exceeds it by more than this.
inline constexpr float kMostExponent = 30;

/// The logits are the sums and the bias, times `scale`, and then capped if the config says so.
struct ExponentialParams {
  const float* references = nullptr;  // for each row
  const int* targets = nullptr;
  Vector<float, 2>* partials = nullptr;  // for each row and tile: the reference that it took, and its sum
  float scale = 1;
  float cap = 0;
};

}  // namespace raddle::detail
