// A warp's product of 16 rows of one expert's weights with one token, over 128 of K.
#pragma once

#include "kernels/lib/moe/reals.cuh"
#include "kernels/lib/tile/layouts.cuh"
#include "kernels/lib/tile/scaling.cuh"
#include "kernels/moe_few_tokens/params.cuh"

namespace raddle::detail {

/// Each four lanes have two of the rows.
RADDLE_DEVICE int quad_in_warp() { return arch::thread_index() % kWarpSize / 4; }

/// The whole warp makes every call.
template <const FewTokensConfig& Config>
class Slice {
 public:
  /// Starts every load, and commits the copies into `buffer`. `row_of` gives the row of the weights for each of the 16.
  /// For an `expert` past the last, it reads nothing.
  template <class RowOf>
  RADDLE_DEVICE void load(const FewTokensParams& params, SharedAddress buffer, int expert, RowOf row_of, int input_row,
                          int slice) {
    const u32 end = expert < params.experts ? params.k : 0;
    const int own = lane() % kLanesOfRow * kPerWord;
    const auto k = static_cast<u32>(slice * kScaleBlock + own);
    RADDLE_UNROLL
    for (int first = 0; first < Fragment::kRows; first += kWarpSize / kLanesOfRow) {
      const int row = first + lane() / kLanesOfRow;
      arch::copy_chunk_async(buffer + static_cast<u32>(at<kLayout>(row, own)),
                             element_at<const Weight>(params.weights, {row_of(row), 0, expert}) + k, k < end);
    }
    arch::commit_copies();
    // Quad q has the token's elements for step q, as mma.sync wants them beside the weights' bytes.
    RADDLE_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int within = kInFp8 ? 4 * lane_in_quad() + 2 * half : 2 * lane_in_quad() + 8 * half;
      const auto first = static_cast<u32>(slice * kScaleBlock + quad_in_warp() * kStep + within);
      const auto element = [&](int i) { return TileOrigin{static_cast<u32>(input_row), first + static_cast<u32>(i)}; };
      if (first < end) load_each<u16, 2>(params.input, element, input_ + 2 * half);
    }
    if (end == 0) return;
    const u32 rows[2] = {row_of(quad_in_warp()), row_of(quad_in_warp() + 8)};
    const auto scale = [&](int half) { return TileOrigin{rows[half] / kScaleBlock, static_cast<u32>(slice), expert}; };
    if constexpr (kInFp8) load_each<float, 2>(params.scales, scale, scales_);
    const auto bias = [&](int half) { return TileOrigin{static_cast<u32>(expert), rows[half]}; };
    if (slice == 0 && params.bias.matrix.data != nullptr) read_reals<2>(params.bias, bias, biases_);
  }

  /// For this lane's rows, once the warp's copies have landed. The first slice has their biases too.
  [[nodiscard]] RADDLE_DEVICE Vector<float, 2> product(SharedAddress buffer) const {
    Vector<u32, 2> input{input_[0] | u32{input_[1]} << 16, input_[2] | u32{input_[3]} << 16};
    float scale = 1;
    if constexpr (kInFp8) scale = quantize(input);
    float acc[4] = {};
    RADDLE_UNROLL
    for (int first = 0; first < kScaleBlock; first += 2 * kPerWord) {
      const Vector<u32, 4> words = arch::load_matrices<false>(
          buffer +
          static_cast<u32>(at<kLayout>(lane() % Fragment::kRows, first + lane() / Fragment::kRows * kPerWord)));
      const auto multiply = [&](int step, Vector<u32, 4> weights) {
        const auto shared = [&](int half) {
          return static_cast<u32>(arch::shuffle(static_cast<int>(input[half]), 4 * step + lane_in_quad()));
        };
        const u32 low = shared(0);
        arch::mma_sync<kInput>(acc, weights, low, shared(1));
      };
      if constexpr (kInFp8) {
        const auto pair = [&](int word, int half) {
          return arch::widen_fp8_pair<Config.weights>(static_cast<u16>(words[word] >> 16 * half));
        };
        RADDLE_UNROLL
        for (int i = 0; i < 4; i += 2)
          multiply(first / kStep + i / 2, {pair(i, 0), pair(i + 1, 0), pair(i, 1), pair(i + 1, 1)});
      } else {
        multiply(first / kStep, words);
      }
    }
    return {arch::multiply_add(acc[0], arch::multiply(scale, scales_[0]), biases_[0]),
            arch::multiply_add(acc[2], arch::multiply(scale, scales_[1]), biases_[1])};
  }

 private:
  using Weight = Bits<size_of(Config.weights)>;
  static constexpr bool kInFp8 = is_fp8(Config.weights);
  static constexpr DType kInput = is_fp8(Config.weights) ? DType::f16 : DType{Config.type};
  static constexpr int kPerWord = 16 / size_of(Config.weights);
  static constexpr int kLanesOfRow = kScaleBlock / kPerWord;
  static constexpr int kStep = 16;  // what one mma.sync takes of K
  static constexpr layout::SwizzledLayout kLayout =
      shared_layout(tile_shape(Fragment::kRows, kScaleBlock, true, Config.weights));

  static RADDLE_DEVICE int lane() { return arch::thread_index() % kWarpSize; }
  static RADDLE_DEVICE int lane_in_quad() { return arch::thread_index() % 4; }

  /// Rounds to e4m3 as the quantisers do, leaves that as f16, and returns the scale.
  static RADDLE_DEVICE float quantize(Vector<u32, 2>& input) {
    WordAmaxes<Config.type> amaxes;
    amaxes.raise(input[0]);
    amaxes.raise(input[1]);
    const BlockScale<DType::e4m3> scale(largest_among_lanes(amaxes.overall()));
    RADDLE_UNROLL
    for (u32& pair : input.values) {
      pair = arch::widen_fp8_pair<DType::e4m3>(static_cast<u16>(scale.template quantize_pair<Config.type>(pair)));
    }
    return scale.value();
  }

  u16 input_[4]{};
  float scales_[2]{1, 1};
  float biases_[2]{};
};

}  // namespace raddle::detail
