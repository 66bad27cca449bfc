// A warp's product of 16 rows of one expert's weights with one token, over 128 of K. The weights go from global memory
// straight into mma.sync's registers. That scrambles the order of K, so the token is read in the same order.
#pragma once

#include "kernels/lib/moe/reals.cuh"
#include "kernels/lib/tile/scaling.cuh"
#include "kernels/moe_few_tokens/params.cuh"

namespace raddle::detail {

/// Each four lanes have two of the rows.
RADDLE_DEVICE int quad_in_warp() { return arch::thread_index() % kWarpSize / 4; }

/// The whole warp makes every call.
template <const FewTokensConfig& Config>
class Slice {
 public:
  /// Starts every load. `rows` are this lane's. For an `expert` past the last, it reads nothing and gives zeros.
  RADDLE_DEVICE void load(const FewTokensParams& params, int expert, Vector<u32, 2> rows, int input_row, int slice) {
    const u32 first = static_cast<u32>(slice * kScaleBlock + lane_in_quad() * kPerWord);
    const u32 end = expert < params.experts ? params.k : 0;
    RADDLE_UNROLL
    for (int word = 0; word < kWords; ++word) {
      const u32 k = first + static_cast<u32>(word * 4 * kPerWord);
      RADDLE_UNROLL
      for (int half = 0; half < 2; ++half) {
        const Weight* const row = element_at<const Weight>(params.weights, {rows[half], 0, expert});
        if (k < end) weights_[word][half] = arch::load_global_once(reinterpret_cast<const Word*>(row + k));
      }
    }
    // Quad q has the token's elements for step q.
    const u32 k = first + static_cast<u32>(quad_in_warp() / kSteps * 4 * kPerWord + quad_in_warp() % kSteps * 4);
    const auto element = [&](int i) { return TileOrigin{static_cast<u32>(input_row), k + static_cast<u32>(i)}; };
    if (k < end) load_each<u16, 4>(params.input, element, input_);
    if (end == 0) return;
    const auto scale = [&](int half) { return TileOrigin{rows[half] / kScaleBlock, static_cast<u32>(slice), expert}; };
    if constexpr (kInFp8) load_each<float, 2>(params.scales, scale, scales_);
    const auto bias = [&](int half) { return TileOrigin{static_cast<u32>(expert), rows[half]}; };
    if (slice == 0 && params.bias.matrix.data != nullptr) read_reals<2>(params.bias, bias, biases_);
  }

  /// For this lane's rows. The first slice has their biases too.
  [[nodiscard]] RADDLE_DEVICE Vector<float, 2> product() const {
    Vector<u32, 2> input{input_[0] | u32{input_[1]} << 16, input_[2] | u32{input_[3]} << 16};
    float scale = 1;
    if constexpr (kInFp8) scale = quantize(input);
    float acc[4] = {};
    RADDLE_UNROLL
    for (int step = 0; step < kWords * kSteps; ++step) {
      const auto pair = [&](int half, int index) {
        const Word& word = weights_[step / kSteps][half];
        if constexpr (kInFp8) {
          return arch::widen_fp8_pair<Config.weights>(static_cast<u16>(word[step % kSteps] >> 16 * index));
        } else {
          return word[step % kSteps * 2 + index];
        }
      };
      const auto shared = [&](int index) {
        return static_cast<u32>(arch::shuffle(static_cast<int>(input[index]), 4 * step + lane_in_quad()));
      };
      const u32 low = shared(0);
      arch::mma_sync<kInput>(acc, {pair(0, 0), pair(1, 0), pair(0, 1), pair(1, 1)}, low, shared(1));
    }
    return {arch::multiply_add(acc[0], arch::multiply(scale, scales_[0]), biases_[0]),
            arch::multiply_add(acc[2], arch::multiply(scale, scales_[1]), biases_[1])};
  }

 private:
  using Weight = Bits<size_of(Config.weights)>;
  using Word = Vector<u32, 4>;
  static constexpr bool kInFp8 = is_fp8(Config.weights);
  static constexpr DType kInput = is_fp8(Config.weights) ? DType::f16 : DType{Config.type};
  static constexpr int kPerWord = 16 / size_of(Config.weights);
  static constexpr int kWords = kScaleBlock / (4 * kPerWord);  // that a lane has of a row
  static constexpr int kSteps = kPerWord / 4;                  // the mma.syncs that a word takes part in

  static RADDLE_DEVICE int lane_in_quad() { return arch::thread_index() % 4; }

  /// Rounds to e4m3 as the quantisers do, leaves that as f16, and returns the scale.
  static RADDLE_DEVICE float quantize(Vector<u32, 2>& input) {
    WordAmaxes<Config.type> amaxes;
    amaxes.raise(input[0]);
    amaxes.raise(input[1]);
    const BlockScale<DType::e4m3> scale(largest_among_lanes(amaxes.overall()));
    RADDLE_UNROLL
    for (u32& pair : input.values) {
      const u32 bytes = arch::pack_pair<DType::e4m3>(scale.apply(widen<Config.type>(static_cast<u16>(pair))),
                                                     scale.apply(widen_high<Config.type>(pair)));
      pair = arch::widen_fp8_pair<DType::e4m3>(static_cast<u16>(bytes));
    }
    return scale.value();
  }

  Word weights_[kWords][2]{};
  u16 input_[4]{};
  float scales_[2]{1, 1};
  float biases_[2]{};
};

}  // namespace raddle::detail
