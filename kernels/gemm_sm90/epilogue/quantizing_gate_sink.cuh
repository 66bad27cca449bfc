// The sink that applies a gated activation and quantises it. The tile's rows are tokens, and its columns the gates
// and up projections of one block of features. So four lanes have all that a token's scale depends on in their
// registers, and a warp waits for no other. The tensor cores wait for all of this, so its arithmetic has no branch.
#pragma once

#include "kernels/gemm_sm90/epilogue/subtile.cuh"
#include "kernels/lib/epilogue/gating.cuh"

namespace raddle::detail {

/// A warp's 16 tokens of one block of features.
inline constexpr layout::SwizzledLayout kHiddenLayout =
    shared_layout(tile_shape(Fragment::kRows, kScaleBlock, true, DType::e4m3));

/// `buffer` has room for two subtiles, which is eight whole rows for each warp. The width is a multiple of 16,
/// and all rows are aligned.
template <const StoreConfig& Config>
class QuantizingGateSink {
 public:
  RADDLE_DEVICE QuantizingGateSink(const GateParams& params, SharedAddress buffer, const Subtile<Config>* subtiles)
      : params_(params),
        buffer_(buffer + static_cast<u32>(warp() * kKeptShape.bytes())),
        subtiles_(subtiles),
        // Opaque, or what follows from it would take registers all through the mainloop.
        lane_(static_cast<int>(arch::opaque(static_cast<u32>(thread_in_warpgroup())) % kWarpSize)) {}

  RADDLE_DEVICE void apply(TileOrigin origin) const {
    const TileOrigin first = origin.moved(warp() * Fragment::kRows, 0);
    if (first.rows() <= 0 || first.column / 2 >= params_.width) return;
    if (params_.kept.data != nullptr) {
      keep(first, 0);
      keep(first.moved(kTokens, 0), 1);
    }
    const int features = count_from(first.column / 2, params_.width);
    const Activations halves[2] = {activate(0, features), activate(1, features)};
    const Scale scales[2] = {scale_of(halves[0]), scale_of(halves[1])};
    RADDLE_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int token = half * kTokens + lane_ / 4;
      stage_quantized(halves[half], scales[half], token);
      const TileOrigin place{first.row + static_cast<u32>(token), first.column / Config.tile_n};
      if (lane_ % 4 == 0 && token < first.rows())
        arch::store_global(element_at<float>(params_.hidden_scales, place), scales[half].value());
    }
    arch::sync_warp();
    store_hidden(first);
    arch::sync_warp();
  }

 private:
  using Word = Vector<u32, 4>;
  using Scale = BlockScale<DType::e4m3>;

  static constexpr DType kType = Config.d_type;
  static constexpr bool kInterleaved = Config.gate.interleaved;
  static constexpr int kTokens = Fragment::kRows / 2;
  static constexpr int kPairs = kScaleBlock / Fragment::kColumns;  // of features, that a lane has of a token
  static constexpr TileShape kKeptShape = tile_shape(kTokens, Config.tile_n, true, kType);
  static constexpr layout::SwizzledLayout kKept = shared_layout(kKeptShape);
  static_assert(Config.row_blocks == 1 && Config.tile_n == 2 * kScaleBlock);

  using Activations = Vector<u32, kPairs>;

  static RADDLE_DEVICE int warp() { return thread_in_warpgroup() / kWarpSize; }

  [[nodiscard]] RADDLE_DEVICE SharedAddress kept_address(int token, int column) const {
    return buffer_ + static_cast<u32>(at<kKept>(token, column));
  }
  [[nodiscard]] RADDLE_DEVICE SharedAddress hidden_address(int token, int feature) const {
    return buffer_ + static_cast<u32>(at<kHiddenLayout>(token, feature));
  }

  /// The lane's two elements in the upper or the lower rows of a fragment.
  [[nodiscard]] RADDLE_DEVICE u32 word(int fragment, int half) const {
    return subtiles_[fragment / Subtile<Config>::kFragments].fragments[fragment % Subtile<Config>::kFragments][half];
  }

  /// Through shared memory, where each token becomes a line.
  RADDLE_DEVICE void keep(TileOrigin first, int half) const {
    RADDLE_UNROLL
    for (int i = 0; i < 2 * kPairs; i += 4) {
      arch::store_matrices<false, 4>(kept_address(lane_ % 8, (i + lane_ / 8) * Fragment::kColumns),
                                     {word(i, half), word(i + 1, half), word(i + 2, half), word(i + 3, half)});
    }
    arch::sync_warp();
    const u32 column =
        source_feature(Config.gate, Side::b, first.column + static_cast<u32>(lane_ * kVectorWidth), 2 * params_.width);
    u16* const target = element_at<u16>(params_.kept, {first.row, column});
    const int tokens = column < 2 * params_.width ? first.rows() : 0;
    RADDLE_UNROLL
    for (int token = 0; token < kTokens; ++token) {
      const auto line = arch::load_shared<Word>(kept_address(token, lane_ * kVectorWidth));
      if (token < tokens) arch::store_global(reinterpret_cast<Word*>(target + token * params_.kept.row_stride), line);
    }
    arch::sync_warp();
  }

  /// Rounded, as a pass of its own has them. Only a tile whose gates and up projections take turns can end early.
  [[nodiscard]] RADDLE_DEVICE Activations activate(int half, int features) const {
    Activations result;
    RADDLE_UNROLL
    for (int i = 0; i < kPairs; ++i) {
      const u32 first = word(kInterleaved ? 2 * i : i, half);
      const u32 second = word(kInterleaved ? 2 * i + 1 : kPairs + i, half);
      const float four[4] = {widen<kType>(static_cast<u16>(first)), widen_high<kType>(first),
                             widen<kType>(static_cast<u16>(second)), widen_high<kType>(second)};
      result[i] = arch::pack_pair<kType>(gated<Config.gate.kind>(four[0], four[kInterleaved ? 1 : 2], params_).value,
                                         gated<Config.gate.kind>(four[kInterleaved ? 2 : 1], four[3], params_).value);
      if (kInterleaved && i * Fragment::kColumns >= features) result[i] = 0;
    }
    return result;
  }

  static RADDLE_DEVICE Scale scale_of(const Activations& values) {
    WordAmaxes<kType> amaxes;
    RADDLE_UNROLL
    for (const u32 pair : values.values) amaxes.raise(pair);
    return Scale(largest_among_lanes<1, 4>(amaxes.overall()));
  }

  RADDLE_DEVICE void stage_quantized(const Activations& values, Scale scale, int token) const {
    RADDLE_UNROLL
    for (int i = 0; i < kPairs; ++i) {
      const u32 bytes = scale.template quantize_pair<kType>(values[i]);
      if constexpr (kInterleaved) {
        arch::store_shared(hidden_address(token, 8 * i + lane_ % 4), static_cast<u8>(bytes));
        arch::store_shared(hidden_address(token, 8 * i + 4 + lane_ % 4), static_cast<u8>(bytes >> 8));
      } else {
        arch::store_shared(hidden_address(token, 8 * i + lane_ % 4 * 2), static_cast<u16>(bytes));
      }
    }
  }

  RADDLE_DEVICE void store_hidden(TileOrigin first) const {
    constexpr int kLanes = kScaleBlock / 16;  // of a token
    const u32 feature = first.column / 2 + static_cast<u32>(lane_ % kLanes * 16);
    RADDLE_UNROLL
    for (int base = 0; base < Fragment::kRows; base += kWarpSize / kLanes) {
      const int token = base + lane_ / kLanes;
      const auto line = arch::load_shared<Word>(hidden_address(token, lane_ % kLanes * 16));
      u8* const target = element_at<u8>(params_.hidden, {first.row + static_cast<u32>(token), feature});
      if (token < first.rows() && feature < params_.width) arch::store_global(reinterpret_cast<Word*>(target), line);
    }
  }

  const GateParams& params_;
  SharedAddress buffer_;
  const Subtile<Config>* subtiles_;
  int lane_;
};

}  // namespace raddle::detail
