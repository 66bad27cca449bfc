#pragma once

#include "kernels/loss/params.cuh"

namespace raddle::detail {

inline constexpr int kReferenceThreads = 128;

struct ReferenceParams {
  Strided<const void> x;
  Strided<const void> weight;
  Reals<const void> bias;  // if there is one
  const int* targets = nullptr;
  u32 tokens = 0;
  u32 columns = 0;
  LogitSettings settings;
  Logit* target_logits = nullptr;
  float* references = nullptr;
};

}  // namespace raddle::detail
