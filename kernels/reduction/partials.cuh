// Partial sums in memory. A tile lies fragment by fragment, row by row, and a fragment lane by lane, so that every warp
// moves 512 contiguous bytes at a time, and any warp can pick up any fragment.
#pragma once

#include "kernels/arch/arch.cuh"
#include "kernels/params.cuh"
#include "kernels/schedule/scheduler.cuh"
#include "kernels/tile/sums.cuh"

namespace raddle::detail {

/// The index of a lane's first quad in a tile.
constexpr int first_quad(int tile_n, Lane lane) {
  return (lane.row / Fragment::kRows * (tile_n / Fragment::kColumns) + lane.column / Fragment::kColumns) * kWarpSize +
         lane.index;
}

/// From there to its quad of `fragment`: a constant, which an instruction can carry.
template <class TileSums>
constexpr int quad_offset(int tile_n, int fragment) {
  return first_quad(tile_n, {TileSums::row(fragment), TileSums::column(fragment), 0});
}

/// A slot of the workspace holds one tile for each member of a worker.
template <class T>
RADDLE_DEVICE Quad<T>* partial_tile(const KernelConfig& config, const ProductParams& params, int slot, int member) {
  const int tile = slot * config.cluster_m * config.cluster_n + member;
  return static_cast<Quad<T>*>(params.partials) + i64{tile} * (config.tile_m * config.tile_n / 4);
}

template <const KernelConfig& Config, class TileSums>
RADDLE_DEVICE void write_partial(const TileSums& sums, Lane lane, const ProductParams& params, int slot, int member) {
  auto* const first =
      partial_tile<typename TileSums::Value>(Config, params, slot, member) + first_quad(Config.tile_n, lane);
  RADDLE_UNROLL
  for (int fragment = 0; fragment < TileSums::kFragments; ++fragment) {
    arch::store_global(first + quad_offset<TileSums>(Config.tile_n, fragment), sums.quad(fragment));
  }
}

}  // namespace raddle::detail
