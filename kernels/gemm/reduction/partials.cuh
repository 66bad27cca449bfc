// Partial sums in memory. A tile lies fragment by fragment, row by row, and a fragment lane by lane, so that every warp
// moves 512 contiguous bytes at a time, and any warp can pick up any fragment.
#pragma once

#include "kernels/gemm/params.cuh"
#include "kernels/lib/arch/arch.cuh"
#include "kernels/lib/schedule/scheduler.cuh"
#include "kernels/lib/tile/accumulators.cuh"

namespace raddle::detail {

/// Memory moves at most 16 bytes at a time, so a fragment of 64-bit values goes in two words. `load` gives a word by
/// its index.
template <class T, class Load>
RADDLE_DEVICE AccFragment<T> load_in_words(Load load) {
  if constexpr (sizeof(T) == 4) {
    return load(0);
  } else {
    return bit_cast<AccFragment<T>>(Vector<AccFragment<int>, 2>{load(0), load(1)});
  }
}

/// `store` takes an index and that word.
template <class T, class Store>
RADDLE_DEVICE void store_in_words(AccFragment<T> frag, Store store) {
  if constexpr (sizeof(T) == 4) {
    store(0, frag);
  } else {
    const auto words = bit_cast<Vector<AccFragment<int>, 2>>(frag);
    store(0, words[0]);
    store(1, words[1]);
  }
}

template <class T>
using FragWord = AccFragment<Conditional<sizeof(T) == 4, T, int>>;

template <class T>
RADDLE_DEVICE AccFragment<T> load_partial(const AccFragment<T>* frag) {
  return load_in_words<T>(
      [&](int word) { return arch::load_global_coherent(reinterpret_cast<const FragWord<T>*>(frag) + word); });
}

/// The index of a lane's first fragment in a tile.
constexpr int first_frag(int tile_n, Lane lane) {
  return (lane.row / Fragment::kRows * (tile_n / Fragment::kColumns) + lane.column / Fragment::kColumns) * kWarpSize +
         lane.index;
}

/// From there to its part of `fragment`: a constant, which an instruction can carry.
template <class TileAcc>
constexpr int frag_offset(int tile_n, int fragment) {
  return first_frag(tile_n, {TileAcc::row(fragment), TileAcc::column(fragment), 0});
}

/// A slot of the workspace holds one tile for each CTA of a cluster.
template <class T>
RADDLE_DEVICE AccFragment<T>* partial_tile(const TileConfig& config, const GemmParams& params, int slot, int cta_rank) {
  const int tile = slot * config.cluster_size() + cta_rank;
  return static_cast<AccFragment<T>*>(params.partials) + i64{tile} * (config.tile_m * config.tile_n / 4);
}

template <const TileConfig& Config, class TileAcc>
RADDLE_DEVICE void write_partial(const TileAcc& acc, Lane lane, const GemmParams& params, int slot, int cta_rank) {
  using T = typename TileAcc::Value;
  auto* const first = partial_tile<T>(Config, params, slot, cta_rank) + first_frag(Config.tile_n, lane);
  RADDLE_UNROLL
  for (int fragment = 0; fragment < TileAcc::kFragments; ++fragment) {
    auto* const target = reinterpret_cast<FragWord<T>*>(first + frag_offset<TileAcc>(Config.tile_n, fragment));
    store_in_words(acc.frag_to_store(fragment),
                   [&](int word, FragWord<T> bits) { arch::store_global(target + word, bits); });
  }
}

}  // namespace raddle::detail
