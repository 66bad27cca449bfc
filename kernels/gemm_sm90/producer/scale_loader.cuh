// Block scales come with each stage. They may have any strides, which TMA cannot follow, so a warp copies them.
#pragma once

#include "kernels/gemm_sm90/producer/config.cuh"
#include "kernels/lib/schedule/scheduler.cuh"
#include "kernels/lib/tile/elements.cuh"

namespace raddle::detail {

/// Copies one operand's scales for one tile. Outside the operand, or the group, they are zeros.
template <const ProducerConfig& Config, Side Which>
class ScaleLoader {
 public:
  RADDLE_DEVICE ScaleLoader(const EpilogueParams& params, const Job& job)
      : scales_(Which == Side::a ? params.a_scales : params.b_scales) {
    const u32 first = (Which == Side::a ? job.origin.row : job.origin.column) + lane() * kStrip;
    const u32 source = Which == Side::b ? source_feature(Config.gate, Which, first, params.n) : first;
    first_ = element_at<const float>(scales_, {source / kBlock, 0, job.origin.batch});
    left_ = count_from(first, Which == Side::a ? params.m : job.origin.column_end);
  }

  RADDLE_DEVICE void load(u32 block_of_k, bool exists, SharedAddress target) const {
    const float* source = first_ + block_of_k * scales_.column_stride;
    target += kOffset + 4 * scale_slot(Config, Which, lane());
    const int left = exists ? left_ : 0;
    RADDLE_UNROLL
    for (u32 i = 0; i < kCount; i += kWarpSize, source += kWarpSize * scales_.row_stride) {
      if (i + lane() < kCount) arch::copy_word_async(target + 4 * i, source, static_cast<int>(i) < left);
    }
  }

 private:
  static constexpr u32 kStrip = scale_strip(Config, Which);
  static constexpr u32 kCount = scale_count(Config, Which);
  static constexpr u32 kOffset = scale_offset(Config, Which);
  static constexpr u32 kBlock = Which == Side::a ? Config.a_block : Config.b_block;
  static_assert(kBlock == 1 || kCount <= kWarpSize);

  static RADDLE_DEVICE u32 lane() { return static_cast<u32>(arch::thread_index()) % kWarpSize; }

  const Strided<const void>& scales_;
  const float* first_;  // this lane's, for the first block of K
  int left_;            // rows or columns from there on
};

}  // namespace raddle::detail
