// The choices that decide a loss's speed, memory and rounding.
#pragma once

#include "src/ops/loss/loss.hpp"

namespace raddle::detail {

struct LossStrategy {
  /// The first GEMM stores exponentials in x's type, in place of accumulators in f32.
  bool fused = false;
  std::int64_t chunk_tokens = 0;
  /// The weight's gradient is added up in f32 scratch, in place of its own narrower type.
  bool widens_weight_gradient = false;
  /// A target's entry stays out of the GEMMs if its probability is under this.
  float defer_below = 0;

  [[nodiscard]] DType logits_type() const { return fused ? DType::bf16 : DType::f32; }
};

LossStrategy strategy_for(const PlanBuilder& plan, const LossPass& pass);

}  // namespace raddle::detail
