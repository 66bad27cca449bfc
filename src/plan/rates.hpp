// The constants of the cost model, for Hopper. Times are in nanoseconds, and rates in bytes a nanosecond.
// benchmarks/fit_rates.py reads and rewrites them, so every field is a double with a number.
#pragma once

namespace raddle::detail {

struct Rates {
  // One step of one block.
  double cycle = 0.563;               // time of a tensor-core cycle, under load
  double shared_read = 184;           // rate of WGMMA's operand reads
  double ingress = 384;               // rate from L2 into one SM
  double load_latency = 474;          // from a stage's release until it is full again
  double queueing = 174;              // more when DRAM is busy all the time
  double step_overhead = 0.978;       // time for barriers and descriptors
  double lone_consumer = 13;          // more time when no second warpgroup overlaps them
  double multicast_latency = 288;     // more latency when a stage also waits for a neighbour
  double flexible_step = 1.52;        // more time to choose a width
  double request = 0.717;             // time for TMA to ask for one line of a box
  double straddle = 1.14;             // share more, for a line that crosses a 128-byte border
  double zero_fill = 0.792;           // more time for a line outside the operand
  double multicast_zero_fill = 0.99;  // likewise in a multicast
  double step_sharpness = 4.54;       // exponent of the soft maximum over a step's limits
  double l2_straddle = 1.41;          // the same share for L2

  // The whole GPU. It runs at its power limit, so work costs some clock even where it overlaps: the "energy" shares.
  double l2_read = 10700;         // rate
  double unmerged = 0.492;        // share of the requests that neighbouring SMs could merge, but do not
  double l2_write = 23200;        // rate
  double dram_efficiency = 0.91;  // share of the bus's peak
  double l2_energy = 0.293;
  double dram_energy = 0.167;
  double work_energy = 0.00565;
  double sharpness = 4.54;  // exponent of the soft maximum over limits that overlap

  // Times, once a launch.
  double launch = 1250;
  double first_load = 212;      // more without a prefetch
  double first_stage = 131;     // rate at which the first stage fills
  double late_launch = 291;     // more when the next launch cannot start up beside it
  double cluster_launch = 103;  // more in clusters

  // Once a tile.
  double tile_overhead = 325;  // time to drain and restart the tensor cores
  double flexible_tile = 535;  // more time to zero the sums
  double exposed_end = 1.01;   // share of the last stores and the reduction during which DRAM idles
  double finish = 768;         // rate from sums to the staging buffer
  double store = 91.4;         // rate of one SM's TMA stores
  double round = 142;          // time for a round of the staged store
  double thread_store = 25;    // rate of one SM's stores to an unaligned D

  // Splits. The rates are one SM's.
  double partial_write = 24.6;     // rate
  double partial_read = 1080;      // rate
  double serial_latency = 817;     // to deliver sums and be seen to
  double gather_latency = 219;     // for each batch of loads from each sharer
  double cluster_latency = 277;    // of the two cluster barriers
  double cluster_exchange = 30.5;  // rate through distributed shared memory
  double direct_store = 19.8;      // rate of stores straight from registers
  double reduce_launch = 1010;     // time
  double reduce_latency = 3.46;    // for each slice
  double stream_gather = 2500;     // the whole GPU's rate
  double stream_skew = 0.261;      // share of L2 reads that misses when blocks are at different K
};

}  // namespace raddle::detail
