// From a GEMM's f32 accumulators to each token's loss and to G, the gradient of those accumulators. One pass over a row
// sums its exponentials, and a second one overwrites it with G.
//
// Contract: both matrices have aligned rows, which start at the same addresses and are padded to eight elements.
#pragma once

#include "kernels/loss/logit.cuh"
#include "kernels/loss_softmax/row.cuh"

namespace raddle::detail {

template <DType Type>
class LogitsRow : SoftmaxRow {
 public:
  using SoftmaxRow::SoftmaxRow;

  RADDLE_DEVICE void run() const {
    if (target_ == kIgnoredTarget) return ignore();
    const TileOrigin place{token_, static_cast<u32>(max(target_, 0))};
    const float own = arch::load_global(element_at<const float>(params_.accumulators, place));
    ExponentialSum others;
    float mean = 0;
    for (u32 column = first_column(); column < params_.classes; column += kSoftmaxColumns) {
      add_logits(column, others, mean);
    }
    const TokenSoftmax softmax(params_, target_, logit_of(own, params_.settings), over_block(others));
    write_loss(softmax.loss(params_.smoothing == 0 ? 0 : over_block(mean, [](float a, float b) { return a + b; })));
    if (wants_gradient()) write_gradient(softmax);
  }

 private:
  using Accumulators = Vector8<DType::f32>;

  [[nodiscard]] RADDLE_DEVICE int count(u32 column) const { return count_from(column, params_.classes); }
  [[nodiscard]] RADDLE_DEVICE bool is_target(u32 column, int i) const {
    return target_ - static_cast<int>(column) == i;
  }
  [[nodiscard]] RADDLE_DEVICE Accumulators load(u32 column) const {
    return Accumulators::load<true>(params_.accumulators, {token_, column}, count(column));
  }

  RADDLE_DEVICE void ignore() const {
    write_loss(0);
    if (!wants_gradient()) return;
    write_factors({});
    for (u32 column = first_column(); column < params_.classes; column += kSoftmaxColumns) {
      Vector8<Type>().template store<true>(params_.gradient, {token_, column}, count(column));
    }
  }

  RADDLE_DEVICE void add_logits(u32 column, ExponentialSum& others, float& mean) const {
    const Accumulators loaded = load(column);
    const float share = 1 / static_cast<float>(params_.classes);
    float logits[kVectorWidth];
    float largest = others.reference;
    RADDLE_UNROLL
    for (int i = 0; i < kVectorWidth; ++i) {
      const float logit = logit_of(loaded[i], params_.settings).value;
      mean += i < count(column) ? logit * share : 0;
      logits[i] = i < count(column) && !is_target(column, i) ? logit : -INFINITY;
      largest = fmaxf(largest, logits[i]);
    }
    others = {largest, others.sum * expf(others.reference - largest)};
    RADDLE_UNROLL
    for (const float logit : logits) others.sum += expf(logit - largest);
  }

  RADDLE_DEVICE void write_gradient(const TokenSoftmax& softmax) const {
    const float factor = incoming();
    const float entry = factor * softmax.target_entry();
    const float stored = softmax.defers() ? 0 : Vector8<Type>::rounded([entry](int /*i*/) { return entry; })[0];
    write_factors(factors_of(1, entry, stored));
    for (u32 first = 0; first < params_.classes; first += kSoftmaxColumns) {
      const u32 column = first + first_column();
      const Accumulators loaded = load(column);
      const auto gradient = Vector8<Type>::rounded([&](int i) {
        return is_target(column, i) ? stored : factor * softmax.entry(logit_of(loaded[i], params_.settings));
      });
      // A narrower G overwrites accumulators that other threads load in this round, or have loaded in earlier ones.
      if constexpr (Type != DType::f32) arch::sync_block();
      gradient.template store<true>(params_.gradient, {token_, column}, count(column));
    }
  }
};

}  // namespace raddle::detail
