// The sink that applies a gated activation, or its derivative. The tile's rows are features and its columns tokens,
// so in shared memory each thread finds eight features of one token side by side.
#pragma once

#include "kernels/gemm_sm90/epilogue/subtile.cuh"
#include "kernels/lib/epilogue/gating.cuh"

namespace raddle::detail {

/// `buffer` has two subtiles: both blocks of rows of some columns.
template <const StoreConfig& Config>
class GateSink {
 public:
  RADDLE_DEVICE GateSink(const GateParams& params, SharedAddress buffer) : params_(params), buffer_(buffer) {}

  RADDLE_DEVICE void apply(TileOrigin first) const {
    if constexpr (Config.gate.role == GateConfig::Role::forward) {
      activate(first);
    } else {
      differentiate(first);
    }
  }

 private:
  using Part = Subtile<Config>;
  using Features =
      Gating<Config.d_type, Config.gate.kind, Config.gate.interleaved, true, Config.grouped != Grouped::none>;
  using Values = typename Features::Values;

  static constexpr int kColumns = Config.subtile_columns();

  static constexpr int kLanes = kFeatureBlock / kVectorWidth;
  static constexpr int kTokensAtOnce = kWarpgroupSize / kLanes;
  static_assert(Config.row_blocks == 2 && kFeatureBlock == kWgmmaRows && kColumns % (2 * kTokensAtOnce) == 0);

  /// From the consumer's row `row` on.
  [[nodiscard]] RADDLE_DEVICE Values staged(int row, int token) const {
    const int offset = row / kWgmmaRows * Part::kBytes + at<Part::kLayout>(row % kWgmmaRows, token);
    return Values(arch::load_shared<typename Values::Word>(buffer_ + static_cast<u32>(offset)));
  }

  [[nodiscard]] RADDLE_DEVICE Features features(TileOrigin first, int token, u32 feature) const {
    return {params_, first.column + static_cast<u32>(token), feature, token < first.columns()};
  }

  RADDLE_DEVICE void activate(TileOrigin first) const {
    const int feature = thread_in_warpgroup() % kLanes * kVectorWidth;
    const int row = Config.gate.interleaved ? 2 * feature : feature;
    RADDLE_NO_UNROLL
    for (int token = thread_in_warpgroup() / kLanes; token < min(kColumns, first.columns()); token += kTokensAtOnce) {
      const Features eight = features(first, token, first.row / 2 + static_cast<u32>(feature));
      const typename Features::Pairs pairs{staged(row, token),
                                           staged(row + (Config.gate.interleaved ? kVectorWidth : kWgmmaRows), token)};
      if (params_.kept.data != nullptr) eight.store_pairs(params_.kept, pairs);
      eight.forward(pairs);
    }
  }

  /// What was kept comes from DRAM, so the loads for two tokens and both blocks are in flight together.
  RADDLE_DEVICE void differentiate(TileOrigin first) const {
    RADDLE_NO_UNROLL
    for (int base = 0; base < min(kColumns, first.columns()); base += 2 * kTokensAtOnce) {
      const auto token = [&](int i) { return base + i / 2 * kTokensAtOnce + thread_in_warpgroup() / kLanes; };
      const auto row = [](int i) { return i % 2 * kWgmmaRows + thread_in_warpgroup() % kLanes * kVectorWidth; };
      const auto eight = [&](int i) { return features(first, token(i), first.row + static_cast<u32>(row(i))); };
      typename Features::Pairs kept[4];
      float weights[4];
      RADDLE_UNROLL
      for (int i = 0; i < 4; ++i) {
        kept[i] = eight(i).load_pairs(params_.kept);
        weights[i] = eight(i).load_weight();
      }
      RADDLE_UNROLL
      for (int i = 0; i < 4; ++i) eight(i).backward(kept[i], staged(row(i), token(i)), weights[i]);
    }
  }

  const GateParams& params_;
  SharedAddress buffer_;
};

}  // namespace raddle::detail
