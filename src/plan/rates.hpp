// The constants of the cost model, for Hopper. Times are in nanoseconds, and rates in bytes a nanosecond.
// benchmarks/fit_rates.py reads and rewrites them, so every field is a double with a number.
#pragma once

namespace raddle::detail {

struct Rates {
  // One step of one block.
  double cycle = 0.601;                // time of a tensor-core cycle, under load
  double shared_read = 167;            // rate of WGMMA's operand reads
  double ingress = 551;                // rate from L2 into one SM
  double load_latency = 281;           // from a stage's release until it is full again
  double queueing = 462;               // more when DRAM is busy all the time
  double step_overhead = 1.08;         // time for barriers and descriptors
  double lone_consumer = 2.07;         // more time when no second warpgroup overlaps them
  double multicast_latency = 269;      // more latency when a stage also waits for a neighbour
  double flexible_step = 1.27;         // more time to choose a width
  double request = 0.778;              // time for TMA to ask for one line of a box
  double straddle = 0.889;             // share more, for a line that crosses a 128-byte border
  double zero_fill = 0.745;            // more time for a line outside the operand
  double multicast_zero_fill = 0.853;  // likewise in a multicast
  double step_sharpness = 3.88;        // exponent of the soft maximum over a step's limits
  double l2_straddle = 1.66;           // the same share for L2
  double promotion = 70;  // time from a batch's end to the next one's start, less the additions; estimated, not fitted

  // The whole GPU. It runs at its power limit, so work costs some clock even where it overlaps: the "energy" shares.
  double l2_read = 11900;          // rate
  double merging_sms = 3.31;       // neighbours whose requests for one line can be merged
  double unmerged = 0.163;         // share of the requests that neighbouring SMs could merge, but do not
  double l2_write = 44500;         // rate
  double dram_efficiency = 0.933;  // share of the bus's peak
  double shared_miss = 0.196;      // share more, for a line that several workers miss
  double l2_energy = 0.114;
  double dram_energy = 0.027;
  double work_energy = 0.00625;
  double sharpness = 3.3;  // exponent of the soft maximum over limits that overlap

  // Times, once a launch.
  double launch = 1290;
  double first_load = 150;       // more without a prefetch
  double first_stage = 77.2;     // rate at which the first stage fills
  double late_launch = 310;      // more when the next launch cannot start up beside it
  double cluster_launch = 93.5;  // more in clusters

  // Once a tile.
  double tile_overhead = 488;  // time to drain and restart the tensor cores
  double flexible_tile = 546;  // more time to zero the sums
  double exposed_end = 1.66;   // share of the last stores and the reduction during which DRAM idles
  double finish = 1230;        // rate from sums to the staging buffer
  double store = 143;          // rate of one SM's TMA stores
  double round = 126;          // time for a round of the staged store
  double thread_store = 25;    // rate of one SM's stores to an unaligned D
  // Estimated, not fitted.
  double curve = 12;         // time for a consumer to apply a curved activation or an expression to one sum a thread
  double addend_load = 450;  // time for a batch of loads from a matrix like D

  // Splits. The rates are one SM's.
  double partial_write = 51.5;     // rate
  double partial_read = 3410;      // rate
  double serial_latency = 596;     // to deliver sums and be seen to
  double gather_latency = 156;     // for each batch of loads from each sharer
  double cluster_latency = 157;    // of the two cluster barriers
  double cluster_exchange = 64.4;  // rate through distributed shared memory
  double direct_store = 13.6;      // rate of stores straight from registers
  double reduce_launch = 814;      // time
  double reduce_latency = 2.45;    // for each slice
  double stream_gather = 2000;     // rate of the whole GPU, when every block gathers at once
  double stream_skew = 0.24;       // share of L2 reads that misses when blocks are at different K
};

}  // namespace raddle::detail
