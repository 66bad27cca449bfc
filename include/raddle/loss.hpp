// A language model's head and its cross-entropy loss, with their gradients. Set the fields of each struct by name.
#pragma once

#include <cstdint>

#include "raddle/gemm.hpp"

namespace raddle {

/// Gives each token V logits: z = logit_scale * (x weight^T + bias), and then softcap * tanh(z / softcap).
struct Head {
  ConstView weight{};               ///< [V,H], of x's type, with any strides.
  std::optional<ConstView> bias{};  ///< [V], f16, bf16 or f32.
  float logit_scale = 1;
  std::optional<float> softcap{};
};

/// The loss is the sum over the tokens that are not ignored of weights[t] times token t's loss, over `divisor`.
struct CrossEntropy {
  /// [T], i32 or i64. Only the device reads it. A target outside 0 to V - 1 that is not ignored gives NaN.
  ConstView target{};
  std::int64_t ignore_index = -100;
  float label_smoothing = 0;
  std::optional<ConstView> weights{};  ///< [T], f32; by default ones. Pass the gradients of the tokens' losses here.
  std::optional<Scalar> divisor{};     ///< By default the number of tokens that are not ignored, which gives the mean.
  std::int64_t chunk_tokens = 0;       ///< How many tokens' logits are held at once. 0 leaves that to raddle.
};

/// Each is overwritten. One that is left out is not computed. The gradients are those of `loss`: each is shaped like
/// what it is the gradient of, and may have any of f16, bf16 and f32.
struct LossResults {
  std::optional<View> loss{};          ///< f32, of rank 0.
  std::optional<View> token_losses{};  ///< [T], f32, without the weights and the divisor. An ignored token's is 0.
  std::optional<View> x_gradient{};
  std::optional<View> weight_gradient{};
  std::optional<View> bias_gradient{};
};

/// Computes whichever results are given. `x` is [T,H], and f16, bf16 or f32. The logits exist for one chunk of tokens
/// at a time. To differentiate the tokens' own losses, pass their incoming gradients as `weights`, with a divisor of 1.
void linear_cross_entropy(const ConstView& x, const Head& head, const CrossEntropy& loss, const LossResults& results,
                          const Options& options = {});

}  // namespace raddle
