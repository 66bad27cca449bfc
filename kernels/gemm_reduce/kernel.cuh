// The second kernel of a parallel split: adds up each tile's partial sums, in the order of K, and stores D.
//
// Contract: the kernel before it ran the same schedule, and wrote every share's tiles to that share's slot.
#pragma once

#include "kernels/gemm/reduction/partials.cuh"
#include "kernels/gemm_reduce/params.cuh"
#include "kernels/lib/epilogue/elementwise.cuh"

namespace raddle::detail {

template <class T>
RADDLE_DEVICE AccFragment<T> add_slices(const ReduceParams& params, int cluster_tile, int cta_rank, int frag) {
  constexpr int kInFlight = kReduceInFlight * 4 / sizeof(T);
  const int slices = params.gemm.schedule.slices;
  AccFragment<T> total{};
  RADDLE_NO_UNROLL
  for (int first = 0; first < slices; first += kInFlight) {
    AccFragment<T> parts[kInFlight] = {};
    RADDLE_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      const AccFragment<T>* const tile =
          partial_tile<T>(params.producer, params.gemm, cluster_tile * slices + first + i, cta_rank);
      if (first + i < slices) parts[i] = load_partial(tile + frag);
    }
    RADDLE_UNROLL
    for (const AccFragment<T>& part : parts) add_to(total, part);
  }
  return total;
}

/// A warp takes one fragment at a time.
template <const ElementwiseConfig& Config>
RADDLE_DEVICE void reduce(const ReduceParams& params) {
  constexpr int kWarps = kReduceThreads / kWarpSize;
  const TileSchedule& schedule = params.gemm.schedule;
  const int lane = arch::thread_index() % kWarpSize;
  const int fragments = schedule.shared_tiles * params.tiles_per_cluster.value() * params.fragments_per_tile.value();

  arch::release_next_grid();
  arch::wait_for_prior_grid();
  const ElementwiseEpilogue<Config> elementwise(params.gemm.epilogue);

  for (int index = arch::block_index() * kWarps + arch::thread_index() / kWarpSize; index < fragments;
       index += arch::block_count() * kWarps) {
    const int tile = index / params.fragments_per_tile;
    const int fragment = index % params.fragments_per_tile;
    const int cluster_tile = tile / params.tiles_per_cluster;
    const int cta_rank = tile % params.tiles_per_cluster;
    const TileOrigin place = tile_origin(params.producer, schedule, cluster_tile, cta_rank)
                                 .moved(fragment / params.fragments_across * Fragment::kRows,
                                        fragment % params.fragments_across * Fragment::kColumns);
    if (place.row >= params.gemm.epilogue.m || place.column >= place.column_end) continue;
    elementwise.store(
        add_slices<AccType<Config.total_type>>(params, cluster_tile, cta_rank, fragment * kWarpSize + lane), place,
        lane);
  }
  elementwise.close();
}

}  // namespace raddle::detail
