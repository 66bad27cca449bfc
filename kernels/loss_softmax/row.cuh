// What the softmax kernels share. A block takes a token, and all its threads work out that token's scalars alike.
#pragma once

#include "kernels/lib/tile/block_scan.cuh"
#include "kernels/lib/tile/vector8.cuh"
#include "kernels/loss_softmax/token.cuh"

namespace raddle::detail {

/// The columns that a block takes at once.
inline constexpr u32 kSoftmaxColumns = kSoftmaxThreads * kVectorWidth;

class SoftmaxRow {
 public:
  RADDLE_DEVICE SoftmaxRow(const SoftmaxParams& params, u32 token)
      : params_(params), token_(token), target_(arch::load_global(params.targets + token)) {
    if (params.weights.data != nullptr)
      weight_ = arch::load_global(element_at<const float>(params.weights, {0, token}));
  }

 protected:
  static RADDLE_DEVICE u32 first_column() { return static_cast<u32>(arch::thread_index() * kVectorWidth); }

  template <class T, class Join>
  static RADDLE_DEVICE T over_block(T value, Join join) {
    return block_scan<kSoftmaxThreads / kWarpSize>(value, T{}, join, arch::shared_base()).all;
  }
  static RADDLE_DEVICE ExponentialSum over_block(ExponentialSum part) {
    return over_block(part, [](ExponentialSum a, ExponentialSum b) { return join_sums(a, b); });
  }

  [[nodiscard]] RADDLE_DEVICE bool wants_gradient() const { return params_.gradient.data != nullptr; }

  /// What multiplies each entry of the token's row.
  [[nodiscard]] RADDLE_DEVICE float incoming() const {
    return weight_ / arch::load_global(params_.divisor) * params_.settings.scale;
  }

  RADDLE_DEVICE void write_loss(float loss) const {
    if (arch::thread_index() != 0) return;
    arch::store_global(params_.weighted_losses + token_, target_ == kIgnoredTarget ? 0 : weight_ * loss);
    if (params_.token_losses.data != nullptr)
      arch::store_global(element_at<float>(params_.token_losses, {0, token_}), loss);
  }

  RADDLE_DEVICE void write_factors(const RowFactors<float>& factors) const {
    if (arch::thread_index() != 0) return;
    arch::store_global(params_.factors.x + token_, factors.x);
    arch::store_global(params_.factors.x_remainder + token_, factors.x_remainder);
    arch::store_global(params_.factors.weight + token_, factors.weight);
    arch::store_global(params_.factors.deferred_entry + token_, factors.deferred_entry);
    if (params_.spans == nullptr || target_ < 0 || factors.deferred_entry == 0) return;
    arch::atomic_max(&params_.spans[target_].inverted_first, ~(params_.first_token + token_));
    arch::atomic_max(&params_.spans[target_].end, params_.first_token + token_ + 1);
  }

  const SoftmaxParams& params_;
  u32 token_;
  int target_;
  float weight_ = 1;
};

template <class Row>
RADDLE_DEVICE void softmax_rows(const SoftmaxParams& params) {
  arch::release_next_grid();
  arch::wait_for_prior_grid();
  for (auto token = static_cast<u32>(arch::block_index()); token < params.tokens;
       token += static_cast<u32>(arch::block_count())) {
    Row(params, token).run();
  }
}

}  // namespace raddle::detail
