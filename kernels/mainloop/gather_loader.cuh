// Hopper's copy engine cannot gather, so warps copy a grouped tile's tokens from wherever their indices say.
#pragma once

#include "kernels/arch/arch.cuh"
#include "kernels/geometry.cuh"
#include "kernels/schedule/jobs.cuh"
#include "kernels/tile/layouts.cuh"

namespace raddle::detail {

/// Eight threads take a line. The indices are read anew in each step, from L1: a producer has no registers for them.
template <const KernelConfig& Config>
class GatherLoader {
 public:
  RADDLE_DEVICE GatherLoader(const HopperParams& params, const Job& job)
      : params_(params), indices_(params.token_of_row + job.origin.column), tokens_(job.origin.columns()) {}

  RADDLE_DEVICE void load(int step, SharedAddress stage) const {
    const int thread = arch::thread_index() % (copying_warps(Config) * kWarpSize);
    const int element = thread % 8 * kPerCopy;
    const int k = step * Config.tile_k + element;
    const int bytes = larger(0, smaller(kPerCopy, static_cast<int>(params_.k) - k)) * kElementBytes;
    const char* const source = static_cast<const char*>(params_.tokens.data) + i64{k} * kElementBytes;
    const SharedAddress target = stage + static_cast<u32>(Tile::kOffset + at<Tile::kLayout>(thread / 8, element));
    RADDLE_NO_UNROLL
    for (int first = 0; first < tokens_; first += kBatch * kLinesAtOnce) {
      int indices[kBatch];
      RADDLE_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        // Lines past the last token repeat it, so that the WGMMA reads nothing unwritten.
        indices[i] = arch::load_global(indices_ + smaller(first + i * kLinesAtOnce + thread / 8, tokens_ - 1));
      }
      RADDLE_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        arch::copy_async(target + static_cast<u32>((first + i * kLinesAtOnce) * kLineBytes),
                         source + indices[i] * params_.tokens.row_stride * kElementBytes, bytes);
      }
    }
  }

 private:
  using Tile = OperandTile<Config, Side::b>;
  static constexpr int kElementBytes = size_of(Config.input);
  static constexpr int kPerCopy = 16 / kElementBytes;
  static constexpr int kLineBytes = Tile::kShape.line_bytes();
  static constexpr int kLinesAtOnce = copying_warps(Config) * kWarpSize / 8;
  static constexpr int kBatch = 4;
  static_assert(kLineBytes == 128 && kLinesAtOnce % 8 == 0 && Config.tile_n % (kBatch * kLinesAtOnce) == 0);

  const HopperParams& params_;
  const int* indices_;
  int tokens_;
};

}  // namespace raddle::detail
