// The constants of the cost model, for Hopper. Times are in nanoseconds, and rates are in bytes a
// nanosecond.
#pragma once

namespace raddle::detail {

struct Rates {
  // One step of one block.
  double cycle = 0.6;              // of the tensor cores, under load
  double shared_read = 215;        // WGMMA's operands
  double ingress = 100;            // from L2 into one SM
  double load_latency = 700;       // from a stage's release until it is full again
  double step_overhead = 8;        //
  double lone_consumer = 30;       // more for each step that no second warpgroup overlaps
  double multicast_latency = 100;  //
  double narrow_slab = 10;         // more for each TMA box past an operand's first

  // The whole GPU.
  double l2_read = 7000;
  double l2_write = 3000;
  double dram_efficiency = 0.92;
  double l2_energy = 0.02;    // the share of the time of L2 traffic that it costs in clock, even when it overlaps
  double dram_energy = 0.05;  //
  double work_energy = 0.05;  //
  double sharpness = 12;      // of the maximum over limits that overlap

  // Once a launch.
  double launch = 1500;
  double full_sm_launch = 1000;  // more when the next launch cannot start up beside it
  double cluster_launch = 200;

  // Once a tile.
  double tile_overhead = 100;
  double finish = 200;       // the epilogue, from sums to the staging buffer
  double store = 50;         // one SM's stores of D
  double round = 100;        // each round of the staged store that is not held
  double thread_store = 25;  // an unaligned D

  // Splits.
  double partial_write = 60;
  double partial_read = 50;
  double serial_latency = 800;
  double gather_latency = 200;  // each batch of loads from each sharer
  double cluster_latency = 600;
  double cluster_exchange = 40;
  double direct_store = 10;
  double reduce_launch = 2000;
  double reduce_latency = 20;  // each slice
  double stream_skew = 0.3;    // the share of L2 reads that misses when blocks are at different K
};

}  // namespace raddle::detail
