#pragma once

#include "kernels/loss/params.cuh"

namespace raddle::detail {

inline constexpr int kSoftmaxThreads = 256;
inline constexpr int kSoftmaxBlocksPerSm = 4;
inline constexpr int kSoftmaxSharedBytes = kSoftmaxThreads / kWarpSize * 8;

/// What turns a token's row of G, as it is stored, into its gradients. See docs/kernels.md.
template <class T>
struct RowFactors {
  T x{};               // multiplies the row's product with the weight
  T x_remainder{};     // what that lacks of the target's entry
  T weight{};          // multiplies the row in the gradients of the weight and the bias
  T deferred_entry{};  // the target's entry, if the row lacks it
};

/// Each array has an element for each token of a chunk.
struct SoftmaxParams {
  u32 first_token = 0;  // of the chunk
  u32 tokens = 0;
  u32 classes = 0;
  LogitSettings settings;
  float smoothing = 0;
  float defer_below = 0;  // the target's entry is left out of a row if its probability is under this

  const int* targets = nullptr;
  Strided<const void> weights;  // f32, if there are any
  const float* divisor = nullptr;
  Strided<void> token_losses;  // f32, if they are wanted
  float* weighted_losses = nullptr;

  Strided<void> gradient;  // G, if any gradient is wanted
  RowFactors<float*> factors;
  TokenSpan* spans = nullptr;  // for each class, if deferred entries are to be scattered

  // Either the GEMM's accumulators, in f32, whose rows start where G's do,
  Strided<const void> accumulators;
  // or the sums of the exponentials that it has stored to G.
  const ExponentialSum* tile_sums = nullptr;
  u32 tiles = 0;  // in a row
  u32 tile_width = 0;
  const Logit* target_logits = nullptr;
  const float* references = nullptr;
};

}  // namespace raddle::detail
