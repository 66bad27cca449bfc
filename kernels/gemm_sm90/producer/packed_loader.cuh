// TmaLoader's counterpart for packed weights: a box of codes and a box of records for each panel of the tile.
#pragma once

#include "kernels/gemm_sm90/producer/config.cuh"
#include "kernels/lib/pipeline/pipeline.cuh"
#include "kernels/lib/schedule/scheduler.cuh"

namespace raddle::detail {

/// TMA fills panels past a matrix's last with zeros, and likewise units and records past the end of K. Those decode to
/// 0, since their scale or their code is.
template <const ProducerConfig& Config>
class PackedLoader {
 public:
  RADDLE_DEVICE PackedLoader(const ProducerParams& params, const Pipeline<Config.pipeline>& pipeline, const Job& job)
      : params_(&static_cast<const DecodingProducerParams&>(params)),
        pipeline_(pipeline),
        first_row_(job.origin.row),
        matrix_(job.origin.batch) {}

  [[nodiscard]] RADDLE_DEVICE int bytes() const { return kPanels * (kCodeBytes + kRecordBytes); }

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
  static constexpr int kPanels = Config.tile_m / kPanelRows;
  static constexpr int kCodeBytes = Config.packing.code_bytes(Config.tile_k);
  static constexpr int kRecordBytes = Config.packing.records(Config.tile_k) * Config.packing.record_bytes();
  static constexpr int kPanelBytes = Config.packing.panel_bytes(Config.tile_k);
  static constexpr bool kTwoMatrices = is_two_matrices(Config, Config.gate, Side::a);

  template <class Visit>
  RADDLE_DEVICE void for_each_box(int k_block, Visit visit) const {
    const int group = k_block * Config.tile_k / params_->group_size;
    const u32 rows = params_->gemm.epilogue.m;
    RADDLE_NO_UNROLL
    for (int index = 0; index < kPanels; ++index) {
      const u32 row = first_row_ + static_cast<u32>(index * kPanelRows);
      const auto panel =
          static_cast<int>(source_feature(Config.gate, Side::a, row, kTwoMatrices ? 0 : rows) / kPanelRows);
      const int z = panel < params_->panels && matrix_ != kNoGroup ? matrix_ * params_->panels + panel : -1;
      const bool is_second = kTwoMatrices && row / kPanelRows % 2 != 0;
      visit(is_second ? params_->a_other : params_->a, index * kPanelBytes, k_block * (kCodeBytes / kCodeLineBytes), z);
      visit(is_second ? params_->other_records : params_->records, index * kPanelBytes + kCodeBytes, group, z);
    }
  }

  const DecodingProducerParams* params_;
  Pipeline<Config.pipeline> pipeline_;
  u32 first_row_;
  int matrix_;
};

}  // namespace raddle::detail
