// An experts layer for a few tokens, in two launches and with no sort. Each pair of token and choice reads its expert's
// weights for itself. A block takes 16 rows of them, and its warps divide K. In the first launch it applies the gate.
// In the second, K runs through all of a token's choices, which combines them.
//
// Contract: the weights run along K in whole, aligned words of 16 bytes. Any other strides, and any ids, are safe.
#pragma once

#include "kernels/lib/epilogue/gating.cuh"
#include "kernels/moe_few_tokens/slice.cuh"

namespace raddle::detail {

template <const FewTokensConfig& Config>
class FewTokens {
 public:
  RADDLE_DEVICE explicit FewTokens(const FewTokensParams& params) : params_(params) {}

  RADDLE_DEVICE void run() const {
    arch::release_next_grid();
    arch::wait_for_prior_grid();
    for (int index = arch::block_index(); index < params_.rows * params_.tiles.value(); index += arch::block_count()) {
      const int row = index / params_.tiles;
      const auto first = static_cast<u32>(index % params_.tiles * Config.outputs());
      const Sums sums = sum_of_warps(multiply(row, first));
      const u32 column = first + static_cast<u32>(quad_in_warp());
      if (warp() != 0) continue;
      if constexpr (Config.is_down()) {
        store(params_.output, {static_cast<u32>(row), column}, column, sums[0]);
        store(params_.output, {static_cast<u32>(row), column + 8}, column + 8, sums[1]);
      } else {
        activate(row, column, sums);
      }
    }
  }

 private:
  using Sums = Vector<float, 2>;
  static constexpr int kSliceBytes = Fragment::kRows * kScaleBlock * size_of(Config.weights);
  static constexpr int kInFlight = kBytesInFlight / kSliceBytes;

  static RADDLE_DEVICE int warp() { return arch::thread_index() / kWarpSize; }
  static RADDLE_DEVICE bool leads_quad() { return arch::thread_index() % 4 == 0; }

  /// Those past the last repeat it.
  [[nodiscard]] RADDLE_DEVICE Vector<u32, 2> weight_rows(u32 column) const {
    const u32 last = params_.columns - 1;
    const u32 first = min(column, last);
    if constexpr (Config.is_down()) return {first, min(column + 8, last)};
    return Config.gate.interleaved ? Vector<u32, 2>{2 * first, 2 * first + 1}
                                   : Vector<u32, 2>{first, params_.columns + first};
  }

  [[nodiscard]] RADDLE_DEVICE int expert_at(TileOrigin place) const {
    int expert = 0;
    read_experts<1>(
        params_.ids, params_.experts, [place](int /*index*/) { return place; }, &expert);
    return expert;
  }

  /// This warp's part of the sums of an output row, from `column` on.
  [[nodiscard]] RADDLE_DEVICE Sums multiply(int row, u32 column) const {
    const auto buffer = [](int i) {
      return arch::shared_base() + static_cast<u32>(warp() * kBytesInFlight + i * kSliceBytes);
    };
    const auto row_of = [&](int line) {
      const Vector<u32, 2> rows = weight_rows(column + static_cast<u32>(line % 8));
      return line < 8 ? rows[0] : rows[1];
    };
    const int choices = Config.is_down() ? params_.choices.value() : 1;
    const int count = choices * params_.slices.value();
    Sums sums{};
    RADDLE_NO_UNROLL
    for (int first = warp(); first < count; first += kInFlight * Config.warps()) {
      const auto index = [&](int i) { return first + i * Config.warps(); };
      const auto pair = [&](int i) {
        return Config.is_down() ? row * choices + min(index(i), count - 1) / params_.slices : row;
      };
      const auto place = [&](int i) { return place_of_pair(params_.choices, pair(i)); };
      int experts[kInFlight];
      read_experts<kInFlight>(params_.ids, params_.experts, place, experts);
      Slice<Config> slices[kInFlight];
      RADDLE_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        if (index(i) >= count) experts[i] = params_.experts;
        slices[i].load(params_, buffer(i), experts[i], row_of,
                       Config.is_down() ? pair(i) : static_cast<int>(place(i).row), index(i) % params_.slices);
      }
      float factors[kInFlight];
      if constexpr (Config.is_down()) read_reals<kInFlight>(params_.routing_weights, place, factors);
      unrolled(Between<0, kInFlight>{}, [&]<int I>(Constant<I>) {
        arch::wait_for_copies<kInFlight - 1 - I>();
        arch::sync_warp();
        if (experts[I] == params_.experts) return;
        const Sums part = slices[I].product(buffer(I));
        const float factor = Config.is_down() ? factors[I] : 1;
        sums = {arch::multiply_add(factor, part[0], sums[0]), arch::multiply_add(factor, part[1], sums[1])};
      });
      arch::sync_warp();
    }
    return sums;
  }

  /// In their order, so that every run gives the same bits. Only the first warp gets it.
  static RADDLE_DEVICE Sums sum_of_warps(Sums own) {
    const auto address = [](int each) {
      return arch::shared_base() + static_cast<u32>(Config.warps() * kBytesInFlight + (each * 8 + quad_in_warp()) * 8);
    };
    if (leads_quad()) arch::store_shared(address(warp()), own);
    arch::sync_block();
    RADDLE_UNROLL
    for (int each = 1; each < Config.warps(); ++each) {
      const Sums part = warp() == 0 ? arch::load_shared<Sums>(address(each)) : Sums{};
      own = {arch::add(own[0], part[0]), arch::add(own[1], part[1])};
    }
    arch::sync_block();
    return own;
  }

  /// If the output has `column`.
  RADDLE_DEVICE void store(const Strided<void>& matrix, TileOrigin place, u32 column, float value) const {
    if (leads_quad() && column < params_.columns) write_real({matrix, Config.type}, place, value);
  }

  RADDLE_DEVICE void activate(int pair, u32 feature, Sums sums) const {
    const u32 rounded = arch::pack_pair<Config.type>(sums[0], sums[1]);
    const float gate = widen<Config.type>(static_cast<u16>(rounded));
    const float up = widen_high<Config.type>(rounded);
    store(params_.output, {static_cast<u32>(pair), feature}, feature,
          gated<Config.gate.kind>(gate, up, params_.gate).value);
    if (params_.gate.kept.data == nullptr) return;
    const u32 row = sorted_row(pair);
    const Vector<u32, 2> columns = weight_rows(feature);
    store(params_.gate.kept, {row, columns[0]}, feature, gate);
    store(params_.gate.kept, {row, columns[1]}, feature, up);
  }

  /// Where the backward pass, which sorts, will look for a pair.
  [[nodiscard]] RADDLE_DEVICE u32 sorted_row(int pair) const {
    const int own = expert_at(place_of_pair(params_.choices, pair));
    int earlier = 0;
    for (int other = arch::thread_index() % kWarpSize; other < params_.rows; other += kWarpSize) {
      const int expert = expert_at(place_of_pair(params_.choices, other));
      earlier += expert < own || (expert == own && other < pair) ? 1 : 0;
    }
    return static_cast<u32>(sum_of_lanes(earlier));
  }

  const FewTokensParams& params_;
};

}  // namespace raddle::detail
