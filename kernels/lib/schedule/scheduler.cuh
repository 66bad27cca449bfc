// The one scheduler of every kernel. Each role in a block walks its own copy, so the roles need not talk about work.
#pragma once

#include "kernels/lib/schedule/tile_schedule.cuh"
#include "kernels/lib/strided.cuh"
#include "kernels/lib/tile/config.cuh"

namespace raddle::detail {

/// K-blocks [begin, end) of a cluster tile.
struct Work {
  int cluster_tile = 0;
  int begin = 0;
  int end = 0;
  int share = 0;  // meaningful only if this is less than the whole cluster tile
  int turn = 0;   // a whole cluster tile may start at this k-block, and wrap around

  [[nodiscard]] constexpr int k_blocks() const { return end - begin; }
  /// The k-block to take `index`th.
  [[nodiscard]] constexpr int k_block(int index) const {
    const int k_block = begin + turn + index;
    return k_block < end ? k_block : k_block - end;
  }
};

/// Yields a cluster's whole tiles.
class WholeTileScheduler {
 public:
  constexpr WholeTileScheduler(const TileSchedule& schedule, int cluster)
      : schedule_(schedule), cluster_tile_(static_cast<u32>(cluster)) {}

  [[nodiscard]] constexpr bool done() const { return cluster_tile_ >= static_cast<u32>(schedule_.whole_tiles); }

  /// False when there is no more.
  constexpr bool next(Work& work) {
    if (done()) return false;
    work = {static_cast<int>(cluster_tile_), 0, schedule_.k_blocks, 0, 0};
    cluster_tile_ += static_cast<u32>(schedule_.clusters);
    return true;
  }

 private:
  const TileSchedule& schedule_;
  u32 cluster_tile_;
};

/// Yields a cluster's whole tiles, and then its shares.
///
/// Clusters find each other's operands in L2 only while they are at the same K. So a share is walked from its last tile
/// to its first: every cluster starts at k-block 0 of one tile, takes up whole tiles at the k-block that it has
/// reached, and ends on the last k-block of another. All clusters meet shared tiles in one order (falling under
/// Stream-K, rising under split-K), which keeps the serial reduction free of deadlock.
class Scheduler {
 public:
  constexpr Scheduler(const TileSchedule& schedule, int cluster)
      : schedule_(schedule), whole_(schedule, cluster), share_(schedule.first_share(cluster) - schedule.clusters) {}

  [[nodiscard]] constexpr bool done() const {
    return whole_.done() && first_ == end_ && share_ + schedule_.clusters >= schedule_.shares;
  }

  /// False when there is no more.
  constexpr bool next(Work& work) {
    if (whole_.next(work)) return true;
    if (done()) return false;
    if (first_ == end_) {
      share_ += schedule_.clusters;
      first_ = schedule_.share_begin(share_);
      end_ = schedule_.share_begin(share_ + 1);
    }
    const int cluster_tile = (end_ - 1) / schedule_.by_k_blocks;
    const int end = end_ - cluster_tile * schedule_.k_blocks;
    const int count = min(end, end_ - first_);
    const int turn = count == schedule_.k_blocks ? schedule_.share_begin(share_ + 1) % schedule_.by_k_blocks : 0;
    work = {schedule_.whole_tiles + cluster_tile, end - count, end, share_, turn};
    end_ -= count;
    return true;
  }

 private:
  const TileSchedule& schedule_;
  WholeTileScheduler whole_;
  int share_;
  int first_ = 0;  // what is left of the share
  int end_ = 0;
};

/// The tile that block `cta_rank` of a cluster computes. CTAs count down M first.
constexpr TileOrigin tile_origin(const TileConfig& config, const TileSchedule& schedule, int cluster_tile,
                                 int cta_rank) {
  const TilePlace place = schedule.raster.place(cluster_tile);
  const auto down = static_cast<u32>(place.m * config.cluster_m + cta_rank % config.cluster_m);
  const auto across = static_cast<u32>(place.n * config.cluster_n + cta_rank / config.cluster_m);
  const u32 row = down * static_cast<u32>(config.tile_m);
  const ColumnCut& cut = schedule.columns;
  if (config.dynamic_n()) return {row, cut.begin(across), place.batch, cut.begin(across + 1)};
  return {row, across * static_cast<u32>(config.tile_n), place.batch, cut.extent};
}

struct Job {
  Work work;
  TileOrigin origin;
  u32 k_begin = 0;  // where k-block 0 starts, and where K ends; only grouped kernels set them
  u32 k_end = 0;
};

}  // namespace raddle::detail
