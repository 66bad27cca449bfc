// The reduction inside a cluster, through distributed shared memory: no workspace, and no trip to L2.
#pragma once

#include "kernels/gemm/reduction/partials.cuh"

namespace raddle::detail {

/// The named barrier of all the warps that share a tile.
inline constexpr int kTileBarrier = 15;

/// Every block leaves its accumulators where its stages were. Then each adds up a part of the tile from all of them, in
/// the order of K, and stores it. All the warps of the tile call this, on the block's only piece of work. `warp` is a
/// warp's place among them. The block's other warps must exit without waiting for them.
template <const TileConfig& Config, class TileAcc, class Elementwise>
RADDLE_DEVICE void reduce_in_cluster(const TileAcc& acc, Lane lane, int warp, int slices,
                                     const Elementwise& elementwise, TileOrigin origin) {
  using T = typename TileAcc::Value;
  constexpr int kWarps = Config.warps_m * Config.warps_n;
  constexpr int kClusterCtas = Config.cluster_size();
  constexpr int kAcross = Config.tile_n / Fragment::kColumns;
  constexpr int kFragments = Config.tile_m / Fragment::kRows * kAcross;
  // A remote load takes hundreds of cycles, so several are in flight at once.
  constexpr int kBatch = TileAcc::kFragments >= 16 ? 4 : TileAcc::kFragments >= 4 ? 2 : 1;
  constexpr int kSlicesAtOnce = 16 / sizeof(T);
  const auto address = [](int frag, int word) {
    return arch::shared_base() + static_cast<u32>(frag) * u32{sizeof(AccFragment<T>)} + static_cast<u32>(word) * 16;
  };

  arch::sync_threads(kTileBarrier, kWarps * kWarpSize);  // another warp may still be reading the last stages
  RADDLE_UNROLL
  for (int fragment = 0; fragment < TileAcc::kFragments; ++fragment) {
    const int frag = first_frag(Config.tile_n, lane) + frag_offset<TileAcc>(Config.tile_n, fragment);
    store_in_words(acc.frag_to_store(fragment),
                   [&](int word, FragWord<T> bits) { arch::store_shared(address(frag, word), bits); });
  }
  arch::cluster_arrive();
  arch::cluster_wait();

  const int rank = arch::cluster_rank();
  RADDLE_NO_UNROLL
  for (int first = (warp * slices + rank / kClusterCtas) * kBatch; first < kFragments;
       first += slices * kWarps * kBatch) {
    AccFragment<T> totals[kBatch] = {};
    RADDLE_NO_UNROLL
    for (int slice = 0; slice < slices; slice += kSlicesAtOnce) {
      AccFragment<T> parts[kSlicesAtOnce][kBatch] = {};
      RADDLE_UNROLL
      for (int s = 0; s < kSlicesAtOnce; ++s) {
        RADDLE_UNROLL
        for (int i = 0; i < kBatch; ++i) {
          if (slice + s >= slices) continue;
          parts[s][i] = load_in_words<T>([&](int word) {
            return arch::load_shared_at<FragWord<T>>(address((first + i) * kWarpSize + lane.index, word),
                                                     (slice + s) * kClusterCtas + rank % kClusterCtas);
          });
        }
      }
      RADDLE_UNROLL
      for (const auto& part : parts) {
        RADDLE_UNROLL
        for (int i = 0; i < kBatch; ++i) add_to(totals[i], part[i]);
      }
    }
    RADDLE_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      const int fragment = first + i;
      elementwise.store(totals[i],
                        origin.moved(fragment / kAcross * Fragment::kRows, fragment % kAcross * Fragment::kColumns),
                        lane.index);
    }
  }
  static_assert(kFragments % kBatch == 0);

  // A block's shared memory goes with it, so none leaves while another may still read it.
  arch::cluster_arrive_relaxed();
  arch::cluster_wait();
}

}  // namespace raddle::detail
