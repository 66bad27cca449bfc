// Hopper's TMA cannot gather, so warps copy a grouped tile's tokens from wherever their indices say. Each token is a
// line of the tile: a column of D where groups divide those, and otherwise a step of K.
#pragma once

#include "kernels/gemm_sm90/producer/config.cuh"
#include "kernels/lib/schedule/scheduler.cuh"
#include "kernels/lib/tile/elements.cuh"
#include "kernels/lib/tile/layouts.cuh"

namespace raddle::detail {

/// Eight lanes take a line, and each warp every other four. A lane keeps the tokens of a few of its warp's lines, and
/// passes those round: a producer has no registers for all that it needs. A k-block has time for three instructions a
/// copy.
///
/// Contract: the tokens are whole, aligned chunks of 16 bytes, within 2^32 chunks of the first. K-blocks come in order.
template <const ProducerConfig& Config>
class GatherLoader {
 public:
  RADDLE_DEVICE GatherLoader(const ProducerParams& params, const Job& job)
      : params_(params),
        next_row_(kAlongK ? job.k_begin : job.origin.column),
        count_(kAlongK ? static_cast<int>(job.k_end - job.k_begin) : job.origin.columns()),
        first_element_(job.origin.row) {
    look_up();
  }

  RADDLE_DEVICE void load(int k_block, SharedAddress stage) {
    if constexpr (kAlongK) {
      copy(stage, first_element_, params_.gemm.epilogue.m);
      next_row_ += Config.tile_k;
      count_ -= Config.tile_k;
      look_up();  // which has a whole k-block to arrive
    } else if (!takes_second_product(Config) || k_block < params_.second.first_k_block) {
      copy(stage, static_cast<u32>(k_block * Config.tile_k), params_.k);
    }
  }

 private:
  using Tile = OperandTile<Config, Config.token_side()>;
  using Chunk = Vector<u32, 4>;
  static constexpr bool kAlongK = Config.grouped == Grouped::k_grouped;
  static constexpr int kPerCopy = 16 / size_of(Config.input);
  static constexpr int kBatch = 4;
  static constexpr int kLinesAtOnce = copying_warps(Config) * kWarpSize / 8;
  static constexpr int kCopies = Tile::kShape.lines / kLinesAtOnce;
  static constexpr int kTokens = ceil_div(kCopies, 8);
  static_assert(Tile::kShape.width() == 128 && kLinesAtOnce == 8 && kCopies % kBatch == 0);

  static RADDLE_DEVICE int thread() { return arch::thread_index() % (copying_warps(Config) * kWarpSize); }

  /// Lines past the last token repeat it, so that the WGMMA reads nothing unwritten.
  RADDLE_DEVICE void look_up() {
    RADDLE_UNROLL
    for (int i = 0; i < kTokens; ++i) {
      const int line = min((8 * i + thread() % 8) * kLinesAtOnce + thread() / 8, count_ - 1);
      tokens_[i] = line < 0 ? 0 : arch::load_global(params_.token_of_row + next_row_ + line);
    }
  }

  /// Each token's elements from `first` on. Past `end` they are zeros, and so is K past the group's end.
  RADDLE_DEVICE void copy(SharedAddress stage, u32 first, u32 end) const {
    constexpr TileShape kShape = Tile::kShape;
    const int own = thread() % 8 * kPerCopy;
    const u32 element = first + static_cast<u32>(own);
    const Chunk* const source = arch::opaque(static_cast<const Chunk*>(params_.tokens.data) + element / kPerCopy);
    const int offset = kAlongK ? at<Tile::kLayout>(own, thread() / 8) : at<Tile::kLayout>(thread() / 8, own);
    const SharedAddress target = arch::opaque(stage + static_cast<u32>(Tile::kOffset + offset));
    const auto chunks = static_cast<u32>(static_cast<u64>(params_.tokens.row_stride) / kPerCopy);
    RADDLE_UNROLL
    for (int batch = 0; batch < kCopies; batch += kBatch) {
      if (!kAlongK && batch * kLinesAtOnce >= Config.width_for(count_)) break;
      u32 starts[kBatch];
      RADDLE_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const auto start = static_cast<int>(static_cast<u32>(tokens_[(batch + i) / 8]) * chunks);
        starts[i] = static_cast<u32>(arch::shuffle_in_eights(start, (batch + i) % 8));
      }
      RADDLE_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const int line = (batch + i) * kLinesAtOnce;
        const bool exists = !kAlongK || line < count_ - thread() / 8;
        RADDLE_UNROLL
        for (int slab = 0; slab < kShape.slabs(); ++slab) {
          arch::copy_chunk_async(target + static_cast<u32>(slab * kShape.slab_bytes() + line * kShape.width()),
                                 source + starts[i] + slab * 8,
                                 exists && element + static_cast<u32>(slab * kShape.slab_length()) < end);
        }
      }
    }
  }

  const ProducerParams& params_;
  u32 next_row_;  // among the sorted ones
  int count_;     // of the tokens from there on
  u32 first_element_;
  int tokens_[kTokens];
};

}  // namespace raddle::detail
