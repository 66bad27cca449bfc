// An epilogue's arguments.
#pragma once

#include "kernels/lib/epilogue/config.cuh"
#include "kernels/lib/strided.cuh"

namespace raddle::detail {

struct ExtraParam {
  Strided<const void> matrix;
  float number = 0;
};

struct EpilogueParams {
  Strided<void> d;
  Strided<const void> c;
  Strided<const void> bias;
  ScalarParam alpha;
  ScalarParam beta;
  u32 m = 0;
  u32 n = 0;
  Strided<const void> a_scales;  // (m, k), in blocks
  Strided<const void> b_scales;  // (n, k)
  ScalarParam output_scale;
  u32* amax = nullptr;
  ExtraParam extras[kMostExtras];

  [[nodiscard]] constexpr const Strided<const void>& residual(int number) const {
    return number == kResidualC ? c : extras[number].matrix;
  }
};

/// Neighbouring features of a gate that are handled together, by 8 lanes.
inline constexpr int kFeatureBlock = 64;

/// Rows are the sorted pairs of token and expert. I is the experts' width.
struct GateParams {
  Strided<const void> input;    // what the GEMM gave, unless this is its epilogue
  Strided<void> kept;           // 2I: the gate and the up projection. Forward, it is written if it is set.
  Strided<void> hidden;         // I: the activation; in the gradient, times the row's weight
  Strided<void> hidden_scales;  // if set, `hidden` is e4m3
  Strided<void> gradient;       // 2I: of `kept`
  const float* weights = nullptr;
  float* dots = nullptr;     // for each row and block of features: its part of the weight's gradient
  const int* end = nullptr;  // the number of rows that have an expert
  u32 width = 0;
  float alpha = 0;
  float limit = 0;
};

}  // namespace raddle::detail
