// Shares a block's threads, registers and shared memory out among the parts. The planner reads the same numbers.
#pragma once

#include "kernels/gemm_sm90/epilogue/config.cuh"
#include "kernels/gemm_sm90/mainloop/config.cuh"
#include "kernels/gemm_sm90/producer/config.cuh"

namespace raddle::detail {

inline constexpr int kHopperSharedPerBlock = 232448;
inline constexpr int kHopperSharedPerHalfSm = 115712;

struct HopperParams : ProducerParams, StoreParams {};
/// Apart, since the size of its parameters adds to every launch's time.
struct DecodingHopperParams : DecodingProducerParams, StoreParams {};
struct SplittingHopperParams : HopperParams {
  Strided<const void> unsplit_a;  // (m, k)
  Strided<const void> unsplit_b;  // (n, k)
};

/// Shared memory holds the stages, then each consumer's buffer for D, then the stages' block scales, then a grouped
/// kernel's queue of jobs, then the barriers and a sink.
struct HopperConfig {
  ProducerConfig producer{};
  WgmmaConfig mainloop{};
  StoreConfig store{};
  int blocks_per_sm = 1;  // with 2, the next launch starts up beside this one
  int threads = 0;
  int consumer_registers = 0;
  int shared_bytes = 0;
};

constexpr HopperConfig hopper_config(const KernelConfig& config) {
  const int consumers = config.consumers();
  const bool is_list = config.grouped == Grouped::pointer_array;
  PipelineConfig pipeline{config.stages,
                          config.cluster_m,
                          config.cluster_n,
                          is_list ? kWarpgroupSize : 1 + copying_warps(config) * kWarpSize,
                          config.warps_m,
                          stage_bytes(config),
                          scale_stage_bytes(config)};
  StoreConfig store{elementwise_config(config), config.row_blocks(), config.tile_n};
  const int subtile_for_each = consumers * store.subtile().bytes();
  const int fixed_bytes = config.stages * (pipeline.stage_bytes + pipeline.scale_bytes) + queue_bytes(config) +
                          pipeline.barrier_bytes() + kSinkBytes;

  // An SM's four register files each hold 512 registers a lane, for a quarter of the warps.
  const int beside_another = consumers == 1 ? 168 : 96;
  const bool half_sm =
      fixed_bytes + subtile_for_each <= kHopperSharedPerHalfSm && consumers <= 2 && config.grouped == Grouped::none &&
      config.accumulator_registers() * (config.promotes ? 2 : 1) + (config.decodes() ? 80 : 64) <= beside_another;
  const bool rebalances = consumers > 1 && !half_sm;
  const int registers = is_list ? 208 : half_sm ? beside_another : consumers == 3 ? 160 : 232;
  const int working = working_registers(config, store.has_c);
  WgmmaConfig mainloop{
      config, {}, registers - (working != 0 ? working : epilogue_registers(config)), store.gate.pairs_halves()};

  // The epilogue gets what is left of both. A gate takes two blocks of rows at once.
  const int room = max((half_sm ? kHopperSharedPerHalfSm : kHopperSharedPerBlock) - fixed_bytes, 0);
  store.subtiles_per_stage = min(store.gated() ? 2 : store.subtiles(), room / subtile_for_each);
  store.registers = registers - config.accumulator_registers();
  const int spare = mainloop.registers - config.accumulator_registers() - mainloop.promoted_chunk(config.tile_n) / 2;
  if (store.subtiles_per_stage > 0) store.deferred_stages = deferred_stages(config, store, spare);

  // Each loop would have to send the deferred store stages.
  mainloop.loops_by_width = config.dynamic_n() && config.grouped == Grouped::none && !config.decodes() &&
                            !config.promotes && store.deferred_stages == 0;

  store.offset = config.stages * pipeline.stage_bytes;
  pipeline.scale_offset = store.offset + store.subtiles_per_stage * subtile_for_each;
  const int queue_offset = pipeline.scale_offset + config.stages * pipeline.scale_bytes;
  pipeline.barrier_offset = queue_offset + queue_bytes(config);
  store.sink_offset = pipeline.barrier_offset + pipeline.barrier_bytes();
  mainloop.pipeline = pipeline;
  const int producer_warps = rebalances ? 4 : first_copying_warp(config) + copying_warps(config);
  return {{config, store.gate, pipeline, queue_offset, rebalances ? producer_registers(config) : 0, half_sm},
          mainloop,
          store,
          half_sm ? 2 : 1,
          consumers * kWarpgroupSize + producer_warps * kWarpSize,
          registers,
          store.sink_offset + kSinkBytes};
}

}  // namespace raddle::detail
