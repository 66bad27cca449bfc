// Each token's loss, from the sums that a GEMM's epilogue has made of each tile of exponentials. Those exponentials are
// G but for a factor, so as a rule this kernel writes only the target's entry.
//
// Contract: G is bf16, with aligned rows that are padded to eight elements. A tile is a multiple of eight columns wide.
#pragma once

#include "kernels/loss_softmax/row.cuh"

namespace raddle::detail {

class ExponentialsRow : SoftmaxRow {
 public:
  using SoftmaxRow::SoftmaxRow;

  RADDLE_DEVICE void run() const {
    if (target_ == kIgnoredTarget) {
      write_loss(0);
      if (wants_gradient()) write_factors({});
      return;
    }
    ExponentialSum others;
    for (auto tile = static_cast<u32>(arch::thread_index()); tile < params_.tiles; tile += kSoftmaxThreads) {
      others = join_sums(others, tile_sum(tile));
    }
    const TokenSoftmax softmax(params_, target_, arch::load_global(params_.target_logits + token_), over_block(others));
    write_loss(softmax.loss(0));
    if (wants_gradient()) write_gradient(softmax);
  }

 private:
  using Exponentials = Vector8<DType::bf16>;

  /// The factor is to multiply x in bf16, so it must stay well within that type's range.
  static constexpr float kLeastFactor = 0x1p-80F;

  [[nodiscard]] RADDLE_DEVICE ExponentialSum tile_sum(u32 tile) const {
    return arch::load_global(params_.tile_sums + (i64{token_} * params_.tiles + tile));
  }

  RADDLE_DEVICE void write_gradient(const TokenSoftmax& softmax) const {
    const float factor = incoming();
    const bool normalises = softmax.reference() != arch::load_global(params_.references + token_) ||
                            (factor != 0 && fabsf(factor) < kLeastFactor * softmax.total());
    if (normalises) normalise(softmax);
    const float total = normalises ? 1 : softmax.total();
    const float entry = softmax.target_entry() * total;
    const auto stored = static_cast<u16>(softmax.defers() ? 0 : arch::pack_pair<DType::bf16>(entry, 0));
    write_factors(factors_of(factor / total, entry, widen<DType::bf16>(stored)));
    if (stored != 0 && arch::thread_index() == 0) {
      arch::store_global(element_at<u16>(params_.gradient, {token_, static_cast<u32>(target_)}), stored);
    }
  }

  /// Turns the exponentials into probabilities.
  RADDLE_DEVICE void normalise(const TokenSoftmax& softmax) const {
    for (u32 column = first_column(); column < params_.classes; column += kSoftmaxColumns) {
      const float factor = softmax.entry({tile_sum(column / params_.tile_width).reference, 1});
      const auto loaded = Exponentials::load<true>(params_.gradient, {token_, column}, kVectorWidth);
      Exponentials::rounded([&](int i) {
        return loaded[i] * factor;
      }).store<true>(params_.gradient, {token_, column}, kVectorWidth);
    }
    arch::sync_block();  // before the target's entry is stored
  }
};

}  // namespace raddle::detail
