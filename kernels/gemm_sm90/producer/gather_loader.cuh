// Hopper's TMA cannot gather, so warps copy a grouped tile's tokens from wherever their indices say.
#pragma once

#include "kernels/gemm_sm90/producer/config.cuh"
#include "kernels/lib/schedule/scheduler.cuh"
#include "kernels/lib/tile/elements.cuh"
#include "kernels/lib/tile/layouts.cuh"

namespace raddle::detail {

/// Eight lanes take a line, and each warp every other four. A lane keeps where a few of its warp's lines start, and
/// passes that round: a producer has no registers for all that it needs. A k-block has time for three instructions a
/// copy.
///
/// Contract: the tokens are whole, aligned chunks of 16 bytes, within 2^32 chunks of the first.
template <const ProducerConfig& Config>
class GatherLoader {
 public:
  RADDLE_DEVICE GatherLoader(const ProducerParams& params, const Job& job)
      : params_(params), lines_(Config.width_for(job.origin.columns())) {
    RADDLE_UNROLL
    for (int i = 0; i < kStarts; ++i) {
      // Lines past the last token repeat it, so that the WGMMA reads nothing unwritten.
      const int line = min((8 * i + thread() % 8) * kLinesAtOnce + thread() / 8, job.origin.columns() - 1);
      const int token = arch::load_global(params.token_of_row + job.origin.column + line);
      starts_[i] = static_cast<int>(token * params.tokens.row_stride / kPerCopy);
    }
  }

  RADDLE_DEVICE void load(int k_block, SharedAddress stage) const {
    const int element = thread() % 8 * kPerCopy;
    const auto k = static_cast<u32>(k_block * Config.tile_k + element);
    const Chunk* const source = arch::opaque(static_cast<const Chunk*>(params_.tokens.data) + k / kPerCopy);
    const SharedAddress target =
        arch::opaque(stage + static_cast<u32>(Tile::kOffset + at<Tile::kLayout>(thread() / 8, element)));
    RADDLE_UNROLL
    for (int first = 0; first < kCopies; first += kBatch) {
      if (first * kLinesAtOnce >= lines_) break;
      u32 starts[kBatch];
      RADDLE_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        starts[i] = static_cast<u32>(arch::shuffle_in_eights(starts_[(first + i) / 8], (first + i) % 8));
      }
      RADDLE_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        arch::copy_chunk_async(target + static_cast<u32>((first + i) * kLinesAtOnce * kLineBytes), source + starts[i],
                               k < params_.k);
      }
    }
  }

 private:
  using Tile = OperandTile<Config, Side::b>;
  using Chunk = Vector<u32, 4>;
  static constexpr int kPerCopy = 16 / size_of(Config.input);
  static constexpr int kBatch = 4;
  static constexpr int kLineBytes = Tile::kShape.line_bytes();
  static constexpr int kLinesAtOnce = copying_warps(Config) * kWarpSize / 8;
  static constexpr int kCopies = Config.tile_n / kLinesAtOnce;
  static constexpr int kStarts = ceil_div(kCopies, 8);
  static_assert(kLineBytes == 128 && kLinesAtOnce == 8 && kCopies % kBatch == 0);

  static RADDLE_DEVICE int thread() { return arch::thread_index() % (copying_warps(Config) * kWarpSize); }

  const ProducerParams& params_;
  int lines_;
  int starts_[kStarts];
};

}  // namespace raddle::detail
