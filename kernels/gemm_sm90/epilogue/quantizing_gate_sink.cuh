// The sink that applies an expert's activation and quantises it. The tile's rows are tokens, and its columns the gates
// and up projections of one block of features. So each warp has all that its tokens' scales depend on, and waits for no
// other.
#pragma once

#include "kernels/gemm_sm90/epilogue/subtile.cuh"
#include "kernels/lib/epilogue/gating.cuh"

namespace raddle::detail {

/// `buffer` has room for two subtiles, which is eight whole rows for each warp.
template <const StoreConfig& Config>
class QuantizingGateSink {
 public:
  RADDLE_DEVICE QuantizingGateSink(const GateParams& params, SharedAddress buffer)
      : params_(params), buffer_(buffer + static_cast<u32>(warp() * kShape.bytes())) {}

  RADDLE_DEVICE void apply(const Subtile<Config>* subtiles, TileOrigin origin) const {
    RADDLE_UNROLL
    for (int half = 0; half < 2; ++half) {
      const TileOrigin first = origin.moved(warp() * Fragment::kRows + half * kTokens, 0);
      if (first.rows() <= 0) break;
      stage(subtiles, half);
      arch::sync_warp();
      activate(first);
      arch::sync_warp();
    }
  }

 private:
  using Features = Gating<Config.d_type, Config.gate.kind, Config.gate.interleaved, true>;
  using Values = typename Features::Values;

  static constexpr int kTokens = Fragment::kRows / 2;
  static constexpr int kLanes = kScaleBlock / kVectorWidth;  // of a token
  static constexpr TileShape kShape = tile_shape(kTokens, Config.tile_n, true, Config.d_type);
  static constexpr layout::SwizzledLayout kLayout = shared_layout(kShape);
  static_assert(Config.row_blocks == 1 && Config.tile_n == 2 * kScaleBlock);

  static RADDLE_DEVICE int warp() { return thread_in_warpgroup() / kWarpSize; }
  /// Opaque, or what follows from it would take registers all through the mainloop.
  static RADDLE_DEVICE int lane() {
    return static_cast<int>(arch::opaque(static_cast<u32>(thread_in_warpgroup())) % kWarpSize);
  }

  [[nodiscard]] RADDLE_DEVICE SharedAddress address(int token, int column) const {
    return buffer_ + static_cast<u32>(at<kLayout>(token, column));
  }

  /// The upper or the lower rows of the warp's fragments.
  RADDLE_DEVICE void stage(const Subtile<Config>* subtiles, int half) const {
    constexpr int kPerSubtile = Subtile<Config>::kFragments;
    const auto word = [&](int fragment) {
      return subtiles[fragment / kPerSubtile].fragments[fragment % kPerSubtile][half];
    };
    RADDLE_UNROLL
    for (int i = 0; i < Config.tile_n / Fragment::kColumns; i += 4) {
      arch::store_matrices<false, 4>(address(lane() % 8, (i + lane() / 8) * Fragment::kColumns),
                                     {word(i), word(i + 1), word(i + 2), word(i + 3)});
    }
  }

  RADDLE_DEVICE void activate(TileOrigin first) const {
    const int feature = lane() % kLanes * kVectorWidth;
    const int column = Config.gate.interleaved ? 2 * feature : feature;
    RADDLE_UNROLL
    for (int base = 0; base < kTokens; base += kWarpSize / kLanes) {
      const int token = base + lane() / kLanes;
      const auto staged = [&](int from) {
        return Values(arch::load_shared<typename Values::Word>(address(token, from)));
      };
      const Features eight(params_, first.row + static_cast<u32>(token), first.column / 2 + static_cast<u32>(feature),
                           token < first.rows());
      const typename Features::Pairs pairs{staged(column),
                                           staged(column + (Config.gate.interleaved ? kVectorWidth : kScaleBlock))};
      if (params_.kept.data != nullptr) eight.store_pairs(params_.kept, pairs);
      eight.forward_quantized(pairs);
    }
  }

  const GateParams& params_;
  SharedAddress buffer_;
};

}  // namespace raddle::detail
