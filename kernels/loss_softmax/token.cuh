// The arithmetic of one token, for the kernels and for the cpu's loops.
#pragma once

#include "kernels/lib/arch/math.cuh"
#include "kernels/loss_softmax/params.cuh"

namespace raddle::detail {

/// The smaller reference gives way. The larger one's sum is multiplied by exactly 1.
RADDLE_DEVICE ExponentialSum join_sums(ExponentialSum a, ExponentialSum b) {
  const float reference = fmaxf(a.reference, b.reference);
  return {reference, a.sum * expf(a.reference - reference) + b.sum * expf(b.reference - reference)};
}

/// A token's softmax. Its target is kept apart from the other classes, so that nothing cancels if its probability is
/// close to 1.
class TokenSoftmax {
 public:
  /// `others` is the sum without the target. If that is invalid, all results are NaN.
  RADDLE_DEVICE TokenSoftmax(const SoftmaxParams& params, int target, Logit logit, ExponentialSum others)
      : params_(params),
        logit_{target < 0 ? NAN : logit.value, logit.slope},
        others_(join_sums(others, {logit_.value, 0})),
        total_(others_.sum + expf(logit_.value - others_.reference)) {}

  /// exp(z - reference()) / total() is a class's probability.
  [[nodiscard]] RADDLE_DEVICE float reference() const { return others_.reference; }
  [[nodiscard]] RADDLE_DEVICE float total() const { return total_; }

  [[nodiscard]] RADDLE_DEVICE float loss(float mean_logit) const {
    const float gap = reference() - logit_.value;
    const float log_total = gap == 0 ? log1pf(others_.sum) : logf(total_);
    const float smoothing = params_.smoothing;
    if (smoothing == 0) return gap + log_total;
    return (1 - smoothing) * gap + smoothing * (reference() - mean_logit) + log_total;
  }

  /// The loss's derivative by a scaled logit, other than the target's.
  [[nodiscard]] RADDLE_DEVICE float entry(Logit logit) const {
    return (expf(logit.value - reference()) * (1 / total_) - even_share()) * logit.slope;
  }
  [[nodiscard]] RADDLE_DEVICE float target_entry() const {
    return (params_.smoothing - even_share() - others_.sum / total_) * logit_.slope;
  }

  /// Whether the target's entry stays out of G.
  [[nodiscard]] RADDLE_DEVICE bool defers() const {
    return !(expf(logit_.value - reference()) >= params_.defer_below * total_);
  }

 private:
  [[nodiscard]] RADDLE_DEVICE float even_share() const {
    return params_.smoothing / static_cast<float>(params_.classes);
  }

  const SoftmaxParams& params_;
  Logit logit_;
  ExponentialSum others_;
  float total_;
};

/// Of a row that stands for `factor` times itself. Its target's entry should be `entry`, and is `stored`.
RADDLE_DEVICE RowFactors<float> factors_of(float factor, float entry, float stored) {
  if (stored == 0) return {factor, factor * entry, factor, factor * entry};
  // The target's entry is the row's largest. So the weight's factor makes that one exact, and the others take the
  // error.
  return {factor, factor * (entry - stored), factor * (entry / stored), 0};
}

}  // namespace raddle::detail
