#pragma once

#include "kernels/lib/moe/pairs.cuh"
#include "kernels/loss/params.cuh"

namespace raddle::detail {

/// How many tokens a block searches at once.
inline constexpr int kSearchedPerThread = 8;
inline constexpr int kSearchedTokens = kSearchedPerThread * kLayerThreads;
/// The tokens that it finds, and then the scan's scratch.
inline constexpr int kDeferredSharedBytes = 8 * kSearchedTokens + 4 * kLayerThreads / kWarpSize;

struct DeferredParams {
  u32 tokens = 0;
  u32 columns = 0;  // of the weight's gradient; 0 without one
  const int* targets = nullptr;
  const float* entries = nullptr;  // 0 for a token that has deferred nothing
  const TokenSpan* spans = nullptr;
  Strided<const void> x;
  Strided<void> weight_gradient;
  float* bias_gradient = nullptr;  // if it is wanted
};

}  // namespace raddle::detail
