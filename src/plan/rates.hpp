// The constants of the cost model, for Hopper. Times are in nanoseconds, and rates in bytes a nanosecond.
// benchmarks/fit_rates.py reads and rewrites them, so every field is a double with a number.
#pragma once

namespace raddle::detail {

struct Rates {
  // One step of one block.
  double cycle = 0.6;              // time of a tensor-core cycle, under load
  double shared_read = 215;        // rate of WGMMA's operand reads
  double ingress = 100;            // rate from L2 into one SM
  double load_latency = 700;       // from a stage's release until it is full again
  double step_overhead = 8;        // time for barriers and descriptors
  double lone_consumer = 30;       // more time when no second warpgroup overlaps them
  double multicast_latency = 100;  // more latency when a stage also waits for a neighbour
  double narrow_slab = 10;         // time for each TMA box past an operand's first

  // The whole GPU. It runs at its power limit, so work costs some clock even where it overlaps: the "energy" shares.
  double l2_read = 7000;          // rate
  double l2_write = 3000;         // rate
  double dram_efficiency = 0.92;  // share of the bus's peak
  double l2_energy = 0.02;
  double dram_energy = 0.05;
  double work_energy = 0.05;
  double sharpness = 12;  // exponent of the soft maximum over limits that overlap

  // Times, once a launch.
  double launch = 1500;
  double full_sm_launch = 1000;  // more when the next launch cannot start up beside it
  double cluster_launch = 200;   // more in clusters

  // Once a tile.
  double tile_overhead = 100;  // time to drain and restart the tensor cores
  double finish = 200;         // rate from sums to the staging buffer
  double store = 50;           // rate of one SM's TMA stores
  double round = 100;          // time for a round of the staged store
  double thread_store = 25;    // rate of one SM's stores to an unaligned D

  // Splits. The rates are one SM's.
  double partial_write = 60;     // rate
  double partial_read = 50;      // rate
  double serial_latency = 800;   // to deliver sums and be seen to
  double gather_latency = 200;   // for each batch of loads from each sharer
  double cluster_latency = 600;  // of the two cluster barriers
  double cluster_exchange = 40;  // rate through distributed shared memory
  double direct_store = 10;      // rate of stores straight from registers
  double reduce_launch = 2000;   // time
  double reduce_latency = 20;    // for each slice
  double stream_skew = 0.3;      // share of L2 reads that misses when blocks are at different K
};

}  // namespace raddle::detail
