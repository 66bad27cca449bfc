// Block scales come with each stage. They may have any strides, which TMA cannot follow, so a warp copies them.
#pragma once

#include "kernels/pipeline/stage_ring.cuh"
#include "kernels/schedule/jobs.cuh"

namespace raddle::detail {

/// One operand's scales for the block of K that starts at `k`. Outside the operand, or the group, they are zeros.
template <const KernelConfig& Config, Side Which>
RADDLE_DEVICE void load_scales(const EpilogueParams& params, const Job& job, u32 k, SharedAddress target) {
  constexpr u32 kStrip = scale_strip(Config, Which);
  constexpr u32 kCount = scale_count(Config, Which);
  constexpr u32 kOffset = scale_offset(Config, Which);
  constexpr u32 kBlock = Which == Side::a ? Config.fp8.a_block : Config.fp8.b_block;
  const Strided<const void>& scales = Which == Side::a ? params.a_scales : params.b_scales;
  const u32 first = Which == Side::a ? job.origin.row : job.origin.column;
  const u32 end = k >= job.k_end ? 0 : Which == Side::a ? params.m : job.origin.column_end;
  const float* const line = static_cast<const float*>(scales.data) +
                            (job.origin.batch * scales.batch_stride + k / kScaleBlock * scales.column_stride);
  RADDLE_NO_UNROLL
  for (auto i = static_cast<u32>(arch::thread_index() % kWarpSize); i < kCount; i += kWarpSize) {
    const u32 place = first + i * kStrip;
    arch::copy_word_async(target + kOffset + 4 * i, line + place / kBlock * scales.row_stride, place < end);
  }
}

/// The whole warp calls this, and each lane arrives on the stage's barrier.
template <const KernelConfig& Config, class Jobs>
RADDLE_DEVICE void produce_scales(const HopperParams& params, const StageRing<Config>& ring, Jobs jobs) {
  constexpr u32 kBlockBytes = scale_block_bytes(Config);
  arch::wait_for_prior_grid();
  typename StageRing<Config>::Cursor cursor;
  for (Job job; jobs.next(job);) {
    if constexpr (Config.grouped == Grouped::none) job.k_end = params.k;
    RADDLE_NO_UNROLL
    for (int index = 0; index < job.work.steps(); ++index, cursor.advance()) {
      ring.await_free(cursor);
      RADDLE_NO_UNROLL
      for (u32 block = 0; block < Config.tile_k / kScaleBlock; ++block) {
        const u32 k = job.k_begin + static_cast<u32>(job.work.step(index)) * Config.tile_k + block * kScaleBlock;
        const SharedAddress target = ring.scales(cursor.stage) + block * kBlockBytes;
        load_scales<Config, Side::a>(params.product.epilogue, job, k, target);
        load_scales<Config, Side::b>(params.product.epilogue, job, k, target);
      }
      arch::arrive_after_copies(ring.full(cursor.stage));
    }
  }
  arch::commit_copies();
  arch::wait_for_copies<0>();
}

}  // namespace raddle::detail
