// How a GEMM's tiles and their K ranges are dealt out. The planner fills this in, and the kernels read it.
#pragma once

#include "kernels/lib/schedule/raster.cuh"

namespace raddle::detail {

/// Where the partial sums of a shared tile meet.
enum class Reduction : u8 {
  serial,    // in the workspace; the last block to arrive adds them up
  parallel,  // in the workspace; the reduce kernel adds them up
  cluster,   // in the shared memory of a cluster
};

/// The shares that work on one tile: `count` of them from `first`, in the order of their K ranges.
struct Sharers {
  int first = 0;
  int count = 1;
};

/// Where the tiles of a dynamic-N kernel begin along N. The first `wide` of them are one `increment` wider than the
/// rest.
struct ColumnCut {
  u32 extent = 0;
  u32 width = 0;
  u32 increment = 0;
  u32 wide = 0;

  constexpr ColumnCut() = default;
  constexpr ColumnCut(u32 columns, u32 tiles, u32 width_step)
      : extent(columns),
        width(ceil_div(columns, width_step) / tiles * width_step),
        increment(width_step),
        wide(ceil_div(columns, width_step) % tiles) {}

  [[nodiscard]] constexpr u32 begin(u32 tile) const { return min(tile * width + min(tile, wide) * increment, extent); }
  [[nodiscard]] constexpr int widest() const { return static_cast<int>(wide > 0 ? width + increment : width); }
  /// The columns of the last tile that has any.
  [[nodiscard]] constexpr u32 last_width() const {
    return max(width, increment) - (round_up(extent, increment) - extent);
  }
};

/// A cluster is the CTAs that share a multicast, and computes a cluster tile of cluster_m x cluster_n tiles. Here a
/// tile means one of those. They are numbered in raster order, and the first `whole_tiles` go whole to the clusters in
/// turn. The k-blocks of all the others form one sequence, which is cut into `shares` even ranges. With a multiple of
/// the shared tiles that is split-K; with one share a cluster it is Stream-K.
///
/// No share is empty, and shares times shared k-blocks is under 2^31. Parallel and cluster reductions take only split-K
/// of every tile. A cluster reduction launches the clusters that share a tile as one larger cluster.
struct TileSchedule {
  RasterOrder raster;
  ColumnCut columns;
  int k_blocks = 0;  // in each tile
  int clusters = 1;
  int whole_tiles = 0;
  int shared_tiles = 0;
  int shares = 0;
  int slices = 0;  // of each shared tile, or 0 under Stream-K
  Reduction reduction = Reduction::serial;
  Divisor by_shared_tiles;
  Divisor by_k_blocks;
  Divisor by_shares;
  Divisor by_shared_k_blocks;

  /// Takes the last `cluster_tiles` of the whole tiles and cuts them into `count` shares.
  constexpr void share_out(int cluster_tiles, int count, Reduction where) {
    whole_tiles -= cluster_tiles;
    shared_tiles = cluster_tiles;
    shares = count;
    slices = count % cluster_tiles == 0 ? count / cluster_tiles : 0;
    reduction = where;
    by_shared_tiles = Divisor(cluster_tiles);
    by_k_blocks = Divisor(k_blocks);
    by_shares = Divisor(count);
    by_shared_k_blocks = Divisor(cluster_tiles * k_blocks);
  }

  /// Neighbouring clusters run close together, where their requests for one line of L2 are merged. So under split-K
  /// they take the same slice of neighbouring tiles, unless they must add up in a cluster.
  [[nodiscard]] constexpr int first_share(int cluster) const {
    const bool by_slices = slices > 1 && shares <= clusters && cluster < shares && reduction != Reduction::cluster;
    return by_slices ? cluster % by_shared_tiles * slices + cluster / by_shared_tiles : cluster;
  }

  /// Where `share` begins in the sequence of shared k-blocks.
  [[nodiscard]] constexpr int share_begin(int share) const { return share * by_shared_k_blocks.value() / by_shares; }

  [[nodiscard]] constexpr Sharers sharers(int shared_tile) const {
    const int first = share_of(shared_tile * k_blocks);
    return {first, share_of((shared_tile + 1) * k_blocks - 1) - first + 1};
  }

  /// The workspace slot for the partial sums of sharer `index` of a tile. A share's own slot takes the piece
  /// that it begins with. A piece that it ends with needs another, unless there are only two sharers: then just one of
  /// them writes, so one slot serves both.
  [[nodiscard]] constexpr int slot(int shared_tile, Sharers who, int index) const {
    if (reduction == Reduction::serial && who.count == 2) return who.first + 1;
    if (index > 0 || share_begin(who.first) == shared_tile * k_blocks) return who.first + index;
    return shares + shared_tile;
  }

  [[nodiscard]] constexpr int slot_count() const {
    if (shares == 0 || reduction == Reduction::cluster) return 0;
    return slices > 0 || shares <= shared_tiles ? shares : shares + shared_tiles;
  }

 private:
  [[nodiscard]] constexpr int share_of(int k_block) const { return ((k_block + 1) * shares - 1) / by_shared_k_blocks; }
};

}  // namespace raddle::detail
