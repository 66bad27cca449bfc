// Block scales come with each stage. They may have any strides, which TMA cannot follow, so a warp copies them.
#pragma once

#include "kernels/gemm_sm90/producer/config.cuh"
#include "kernels/lib/schedule/scheduler.cuh"
#include "kernels/lib/tile/elements.cuh"

namespace raddle::detail {

/// Copies one operand's scales for one tile, k-block after k-block. Outside the operand, or the group, they are zeros.
/// `Packed` promises that those of neighbouring rows are neighbours.
///
/// Each of its instructions holds up the consumers' promotion on its scheduler, and with that their whole warpgroups.
/// So it only steps its addresses.
template <const ProducerConfig& Config, Side Which, bool Packed>
class ScaleLoader {
 public:
  RADDLE_DEVICE ScaleLoader(const ProducerParams& params, const Job& job, int first_k_block)
      : k_left_(Config.grouped == Grouped::none ? params.k : job.k_end - job.k_begin) {
    const EpilogueParams& epilogue = params.gemm.epilogue;
    const Strided<const void>& scales = Which == Side::a ? epilogue.a_scales : epilogue.b_scales;
    const u32 first = (Which == Side::a ? job.origin.row : job.origin.column) + lane() * kStrip;
    const u32 row = (Which == Side::b ? source_feature(Config.gate, Which, first, epilogue.n) : first) / kBlock;
    const u32 block_of_k = job.k_begin / kScaleBlock + static_cast<u32>(first_k_block) * kBlocks;
    source_ = reinterpret_cast<const u8*>(element_at<const float>(scales, {row, block_of_k, job.origin.batch}));
    down_ = 4 * kWarpSize * (Packed ? 1 : scales.row_stride);
    along_ = arch::opaque(4 * scales.column_stride);
    left_ = k_left_ == 0 ? 0 : count_from(first, Which == Side::a ? epilogue.m : job.origin.column_end);
  }

  RADDLE_DEVICE void load(int k_block, SharedAddress target) {
    target = arch::opaque(target + 4 * scale_slot(Config, Which, lane())) + kOffset;
    RADDLE_UNROLL
    for (u32 block = 0; block < kBlocks; ++block) {
      const bool exists = block == 0 || (static_cast<u32>(k_block) * kBlocks + block) * kScaleBlock < k_left_;
      RADDLE_UNROLL
      for (u32 i = 0; i < kCount; i += kWarpSize) {
        if (i + kWarpSize > kCount && i + lane() >= kCount) break;
        arch::copy_word_async(target + block * kBlockBytes + 4 * i, source_ + block * along_ + i / kWarpSize * down_,
                              exists && static_cast<int>(i) < left_);
      }
    }
    source_ += kBlocks * along_;
  }

 private:
  static constexpr u32 kStrip = scale_strip(Config, Which);
  static constexpr u32 kCount = scale_count(Config, Which);
  static constexpr u32 kOffset = scale_offset(Config, Which);
  static constexpr u32 kBlock = Which == Side::a ? Config.a_block : Config.b_block;
  static constexpr u32 kBlocks = Config.tile_k / kScaleBlock;
  static constexpr u32 kBlockBytes = scale_block_bytes(Config);
  static_assert(kBlock == 1 || kCount <= kWarpSize);

  static RADDLE_DEVICE u32 lane() { return static_cast<u32>(arch::thread_index()) % kWarpSize; }

  const u8* source_;  // this lane's first, in the next k-block
  i64 down_;
  i64 along_;
  int left_;  // rows or columns from there on
  u32 k_left_;
};

}  // namespace raddle::detail
