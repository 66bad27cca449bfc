// The epilogue of a softmax's logits. It stores exponentials, and leaves the division by each row's sum to later
// kernels. The tile's rows are tokens, so four lanes have all of a token's columns in their registers.
//
// A row's exponentials are relative to the reference that the caller gives. Where that could overflow, they are
// relative to the row's largest logit in the tile instead. The target's column counts as minus infinity.
#pragma once

#include "kernels/gemm_sm90/epilogue/config.cuh"
#include "kernels/lib/epilogue/elementwise.cuh"

namespace raddle::detail {

/// For a warpgroup's part of a whole tile. The whole warp makes every call.
template <const StoreConfig& Config, class TileAcc>
class ExponentialTile {
 public:
  using Packed = typename ElementwiseEpilogue<kPart<ElementwiseConfig, Config>>::Packed;

  /// `first` is the place of the warp's first fragment.
  RADDLE_DEVICE ExponentialTile(const TileAcc& acc, const EpilogueParams& epilogue, const ExponentialParams& params,
                                TileOrigin first, int lane)
      : epilogue_(epilogue), params_(params), first_(first), lane_(lane) {
    RADDLE_UNROLL
    for (int fragment = 0; fragment < TileAcc::kFragments; ++fragment) take_logits(acc.frag(fragment), fragment);
    RADDLE_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const u32 token = min(place_of(row).row, epilogue.m - 1);
      mask(row, arch::load_global(params.targets + token));
      references_[row] = reference_for(row, arch::load_global(params.references + token));
    }
  }

  /// As WholeTile::finish().
  template <int Count, bool Staged>
  RADDLE_DEVICE void finish(int first, Packed* packed) const {
    RADDLE_UNROLL
    for (int i = 0; i < 2 * Count; ++i) {
      const int row = (first + i / 2) / kAcross * 2 + i % 2;
      const int index = (first + i / 2) % kAcross * 2;
      const float left = exponential(row, index);
      packed[i / 2][i % 2] = arch::pack_pair<Config.d_type>(left, exponential(row, index + 1));
    }
  }

  /// Once every fragment is finished.
  RADDLE_DEVICE void store_sums() const {
    const i64 tiles = ceil_div<u32>(epilogue_.n, Config.tile_n);
    RADDLE_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Vector<float, 2> partial{references_[row], sum_of_lanes<4>(sums_[row])};
      const u32 token = place_of(row).row;
      if (lane_ % 4 == 0 && token < epilogue_.m && first_.column < epilogue_.n)
        arch::store_global(params_.partials + (token * tiles + first_.column / Config.tile_n), partial);
    }
  }

 private:
  static constexpr bool kCapped = Config.exponentials == Exponentials::capped;
  static constexpr int kRows = 2 * Config.row_blocks;  // of a lane
  static constexpr int kAcross = Config.tile_n / Fragment::kColumns;
  static constexpr float kMinusInfinity = __builtin_bit_cast(float, 0xff800000U);
  static constexpr float kLeastFinite = __builtin_bit_cast(float, 0xff7fffffU);

  /// Of the first of a lane's elements in one of its rows.
  [[nodiscard]] RADDLE_DEVICE TileOrigin place_of(int row) const {
    return frag_place(first_.moved(row / 2 * kWgmmaRows, 0), lane_, row % 2 * 2);
  }

  RADDLE_DEVICE void take_logits(AccFragment<float> values, int fragment) {
    if constexpr (Config.bias != Bias::none) {
      const EpilogueInputs<kPart<ElementwiseConfig, Config>> inputs(epilogue_);
      add_to(values,
             inputs.template per_column<Config.bias_type>(epilogue_.bias, {first_, TileAcc::column(fragment)}, lane_));
    }
    RADDLE_UNROLL
    for (int i = 0; i < 4; ++i) {
      float logit = arch::multiply(values[i], params_.scale);
      if constexpr (kCapped) logit = soft_cap(logit, params_.cap, inverse_cap_);
      logits_[fragment / kAcross * 2 + i / 2][fragment % kAcross * 2 + i % 2] = logit;
    }
  }

  /// Few tiles have a row's target or the edge of D, past which the accumulators may hold anything.
  RADDLE_DEVICE void mask(int row, int target) {
    const u32 own = place_of(row).column;
    const u32 to_target = static_cast<u32>(target) - own;
    const int inside = count_from(own, epilogue_.n);
    if (to_target >= Config.tile_n && inside >= Config.tile_n) return;
    RADDLE_UNROLL
    for (int index = 0; index < 2 * kAcross; ++index) {
      const int column = index / 2 * Fragment::kColumns + index % 2;
      if (static_cast<u32>(column) == to_target || column >= inside) logits_[row][index] = kMinusInfinity;
    }
  }

  /// Never minus infinity, which would make NaN of the masked columns.
  [[nodiscard]] RADDLE_DEVICE float reference_for(int row, float given) const {
    float most = kLeastFinite;
    RADDLE_UNROLL
    for (const float logit : logits_[row]) most = arch::larger(most, logit);
    most = across_lanes<1, 4>(most, [](float a, float b) { return arch::larger(a, b); });
    return most - given > kMostExponent ? most : given;
  }

  /// Under a cap, times the cap's slope. The subtraction comes first, since it is exact for the largest logits.
  RADDLE_DEVICE float exponential(int row, int index) const {
    const float logit = logits_[row][index];
    const float value = arch::exp2_approx(arch::multiply(arch::add(logit, -references_[row]), kLog2E));
    sums_[row] = arch::add(sums_[row], value);
    if constexpr (!kCapped) return value;
    const float tanh = arch::multiply(logit, inverse_cap_);
    return arch::multiply(value, arch::positive_part(arch::multiply_add(-tanh, tanh, 1.0F)));
  }

  const EpilogueParams& epilogue_;
  const ExponentialParams& params_;
  TileOrigin first_;
  int lane_;
  float inverse_cap_ = kCapped ? arch::reciprocal_approx(params_.cap) : 0;
  float logits_[kRows][2 * kAcross];
  float references_[kRows];
  mutable float sums_[kRows]{};
};

}  // namespace raddle::detail
