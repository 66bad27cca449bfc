// The Hopper GEMM: persistent and warp-specialised. One producer thread fills a pipeline of stages by TMA, while
// consumer warpgroups multiply them by WGMMA. Cooperative consumers divide each tile's rows between them. Ping-pong
// consumers take whole tiles in turn, so that one multiplies while the other stores.
//
// Contract: A and B have a unit stride along the config's majors, and bases and other strides that are multiples of 16
// bytes. So has D if the config says that it is aligned, and then the length of its lines is one too. Sizes are free.
// Every piece of work has at least one k-block: for a K of 0 that k-block lies outside the tensor maps, so it reads
// nothing and multiplies zeros. A grouped kernel follows the table kernel. If groups divide its columns, its N is
// dynamic; if they divide K, both operands are MN-major, or fp8 and padded with zeros. The operands of a list may lie
// anywhere. A packed A lies as kernels/lib/packed/ says, beside a K-major B and a K that is not 0.
#pragma once

#include "kernels/gemm_sm90/consumer.cuh"
#include "kernels/gemm_sm90/producer/producer.cuh"

namespace raddle::detail {

template <const KernelConfig& Config>
RADDLE_DEVICE void hopper_gemm(const auto& params) {
  using Parts = HopperParts<Config>;
  const Pipeline<Parts::kMainloop.pipeline> pipeline;
  const int cta_rank = arch::block_index() % Config.cluster_size();
  // The shuffle shows the compiler that the whole warp branches one way.
  const int warp = arch::shuffle(arch::thread_index() / kWarpSize, 0);
  // A block that starts late holds up its whole launch, so different warps take the first cache misses.
  if (warp == 0 && arch::elect_one()) {
    if constexpr (has_job_queue(Config)) JobQueue<Parts::kProducer>::init();
    pipeline.init();
  }
  if (Config.grouped != Grouped::pointer_array && warp == 1 && arch::elect_one()) {
    arch::prefetch_tensor_map(params.a);
    arch::prefetch_tensor_map(params.b);
    const auto has_other = [](Side side, int edge_lines) {
      return is_two_matrices(Config, Config.epilogue.gate, side) || (trims_boxes(Config) && edge_lines != 0);
    };
    if (has_other(Side::a, params.a_edge_lines)) arch::prefetch_tensor_map(params.a_other);
    if (has_other(Side::b, params.b_edge_lines)) arch::prefetch_tensor_map(params.b_other);
    if constexpr (Config.decodes()) arch::prefetch_tensor_map(params.records);
    if constexpr (Config.decodes() && is_two_matrices(Config, Config.epilogue.gate, Side::a))
      arch::prefetch_tensor_map(params.other_records);
    if constexpr (Parts::kStore.uses_tma()) arch::prefetch_tensor_map(params.d);
  }

  if (warp >= Config.consumers() * 4) {
    produce<Parts::kProducer>(params, Config.decodes() ? pipeline.pinned() : pipeline, cta_rank,
                              warp - Config.consumers() * 4);
  } else {
    pipeline.publish();
    if constexpr (Parts::kProducer.registers != 0) arch::grow_registers<Parts::kAll.consumer_registers>();
    consume<Config>(params, pipeline, cta_rank, warp / 4, warp % 4);
  }
}

}  // namespace raddle::detail
