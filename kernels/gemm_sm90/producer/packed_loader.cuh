// TmaLoader's counterpart for packed weights. For few tokens a k-block passes in about 600 cycles, and one thread must
// ask for it in that time, so it takes as few boxes as can be.
#pragma once

#include "kernels/gemm_sm90/producer/config.cuh"
#include "kernels/lib/pipeline/pipeline.cuh"
#include "kernels/lib/schedule/scheduler.cuh"

namespace raddle::detail {

/// TMA fills units and records past the end of K with zeros. Those decode to 0, since their scale or their code is.
/// Panels past a matrix's last may be the next one's, but they only go into accumulators that are not stored.
template <const ProducerConfig& Config>
class PackedLoader {
 public:
  RADDLE_DEVICE PackedLoader(const ProducerParams& params, const Pipeline<Config.pipeline>& pipeline, const Job& job)
      : params_(&static_cast<const DecodingProducerParams&>(params)), pipeline_(pipeline) {
    RADDLE_UNROLL
    for (int run = 0; run < kTile.runs; ++run) {
      const u32 row = source_feature(Config.gate, Side::a, job.origin.row + static_cast<u32>(run * kPanelRows),
                                     kTwoMatrices ? 0 : params.gemm.epilogue.m);
      const auto panel = static_cast<int>(row / kPanelRows);
      const bool exists = panel < params_->panels && job.origin.batch != kNoGroup;
      first_panels_[run] = exists ? job.origin.batch * params_->panels + panel : -kTile.run_panels();
    }
  }

  [[nodiscard]] RADDLE_DEVICE int bytes() const {
    return kTile.runs * kTile.run_panels() * (kTile.code_bytes() + kTile.record_bytes());
  }

  RADDLE_DEVICE void leave_outside(int /*stage*/) const {}

  RADDLE_DEVICE void load(int k_block, int stage) const {
    const arch::CachePolicy policy = arch::cache_policy(params_->hints.a.read_once);
    for_each_box(k_block, [&](const TensorMap& map, int offset, int y, int z) {
      arch::tma_load(pipeline_.data(stage) + static_cast<u32>(offset), map, pipeline_.full(stage), 0, y, z, policy);
    });
  }

  RADDLE_DEVICE void prefetch(const Work& work) const {
    RADDLE_NO_UNROLL
    for (int index = 0; index < min(work.k_blocks(), params_->hints.a.prefetch_k_blocks); ++index) {
      for_each_box(work.k_block(index),
                   [](const TensorMap& map, int /*offset*/, int y, int z) { arch::tma_prefetch(map, 0, y, z); });
    }
  }

 private:
  static constexpr PackedTile kTile = packed_tile(Config, Config.gate.pairs_halves());
  static constexpr bool kTwoMatrices = is_two_matrices(Config, Config.gate, Side::a);

  template <class Visit>
  RADDLE_DEVICE void for_each_box(int k_block, Visit visit) const {
    const int group =
        Config.packing.group < kScaleBlock ? k_block * kTile.records() : k_block * Config.tile_k / params_->group_size;
    RADDLE_UNROLL
    for (int run = 0; run < kTile.runs; ++run) {
      const bool is_second = kTwoMatrices && run == 1;
      visit(is_second ? params_->a_other : params_->a, kTile.codes_of(run),
            k_block * (kTile.code_bytes() / kCodeLineBytes), first_panels_[run]);
      visit(is_second ? params_->other_records : params_->records, kTile.records_of(run), group, first_panels_[run]);
    }
  }

  const DecodingProducerParams* params_;
  Pipeline<Config.pipeline> pipeline_;
  int first_panels_[kTile.runs];
};

}  // namespace raddle::detail
