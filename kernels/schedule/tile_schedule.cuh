// How a product's tiles and their K ranges are dealt out. The planner fills this in, and the kernels read it.
#pragma once

#include "kernels/base.cuh"

namespace raddle::detail {

/// Where the partial sums of a shared patch meet.
enum class Reduction : u8 {
  serial,    // in the workspace; the last block to arrive adds them up
  parallel,  // in the workspace; the reduce kernel adds them up
  cluster,   // in the shared memory of a cluster
};

/// A patch is the cluster_m x cluster_n tiles that a worker (the blocks of one multicast group) computes together, and
/// a step is tile_k of K. Patches are numbered in raster order. The first `whole_patches` go whole to the workers in
/// turn. The steps of all the others form one sequence, which is cut into `shares` even ranges. With a multiple of
/// the shared patches that is split-K; with one share a worker it is Stream-K.
struct TileSchedule {
  int patches_m = 0;
  int patches_n = 0;
  int steps = 0;  // in each patch
  int workers = 0;
  i64 whole_patches = 0;
  int shared_patches = 0;
  int shares = 0;
  int group = 1;         // the raster sweeps a band of this many patch rows (or columns) before the next band
  bool along_m = false;  // a band is `group` columns wide and is swept down M; otherwise rows, along N
  Reduction reduction = Reduction::serial;
};

}  // namespace raddle::detail
