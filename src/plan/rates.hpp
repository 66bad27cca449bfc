// The constants of the cost model, for Hopper. Times are in nanoseconds, and rates in bytes a nanosecond.
// benchmarks/fit_rates.py reads and rewrites them, so every field is a double with a number.
#pragma once

namespace raddle::detail {

struct Rates {
  // One step of one block.
  double cycle = 0.479;            // time of a tensor-core cycle, under load
  double shared_read = 223;        // rate of WGMMA's operand reads
  double ingress = 135;            // rate from L2 into one SM
  double load_latency = 102;       // from a stage's release until it is full again
  double queueing = 628;           // more when DRAM is busy all the time
  double step_overhead = 4.96;     // time for barriers and descriptors
  double lone_consumer = 1.02;     // more time when no second warpgroup overlaps them
  double multicast_latency = 208;  // more latency when a stage also waits for a neighbour
  double flexible_step = 14.3;     // more time to choose a width
  double request = 0.631;          // time for TMA to ask for one line of a box
  double straddle = 2.16;          // share more, for a line that crosses a 128-byte border
  double split_sector = 2.16;      // likewise, for lines that start in the middle of a sector
  double crowded_copies = 0.272;   // share more, where half-SM blocks fill the GPU
  double hot_line = 0.206;         // time for L2 to serve one line to one worker
  double hot_split_line = 1.3;     // likewise, if it starts in the middle of a sector
  double step_sharpness = 4.22;    // exponent of the soft maximum over a step's limits
  double l2_straddle = 0.978;      // the same share for L2
  double l2_sector = 0.0684;       // likewise, for lines that start in the middle of a sector

  // Accurate fp8.
  double promotion = 14.4;               // time from a batch's end to the next one's start, less the additions
  double promoted_sum = 0.115;           // time for a consumer to add one sum a thread
  double promotion_contention = 0.0819;  // time that the tensor cores lose to that
  double block_scaling = 2.14;           // factor on both, under block scales
  double column_scaling = 12.8;          // likewise, with a scale for each column
  double scale_copy = 0.051;             // time that the tensor cores lose to a byte of scales
  double promotion_sharpness = 2.06;     // exponent of the soft maximum over a consumer's time and the tensor cores'

  // The whole GPU. It runs at its power limit, so work costs some clock even where it overlaps: the "energy" shares.
  double l2_read = 12300;          // rate
  double merging_sms = 4.98;       // neighbours whose requests for one line can be merged
  double unmerged = 0.169;         // share of the requests that neighbouring SMs could merge, but do not
  double zero_fill = 0.0173;       // time to fill 128 bytes of a box that are outside its operand
  double multicast_fill = 0.0356;  // likewise, in a multicast
  double l2_write = 12700;         // rate
  double dram_efficiency = 1.03;   // factor on the bus's peak
  double shared_miss = 0.428;      // share more, for a line that several workers miss
  double l2_energy = 0.212;
  double dram_energy = 0.00788;
  double work_energy = 0.0657;
  double sharpness = 5.22;  // exponent of the soft maximum over limits that overlap

  // Times, once a launch.
  double launch = 666;
  double first_load = 14.9;          // more without a prefetch
  double first_stage = 60.8;         // rate at which the first stage fills
  double first_copies = 0.137;       // share of a step's requests that nothing hides
  double turnover = 3540;            // the least between launches whose half-SM blocks take every SM
  double turnover_sharpness = 3.68;  // exponent of the soft maximum with it
  double late_launch = 398;          // more when the next launch cannot start up beside it
  double cluster_launch = 208;       // more in clusters

  // Once a tile.
  double tile_overhead = 413;  // time to drain and restart the tensor cores
  double flexible_tile = 233;  // more time to zero the sums
  double exposed_end = 1.01;   // share of the last stores and the reduction during which DRAM idles
  double finish = 359;         // rate from sums to the staging buffer
  double store = 48.9;         // rate of one SM's TMA stores
  double round = 310;          // time for a round of the staged store
  double thread_store = 25;    // rate of one SM's stores to an unaligned D
  // Estimated, not fitted.
  double row_scaling = 10;   // time for a consumer to apply row and column scales to one sum a thread
  double curve = 45;         // time for a consumer to apply a curved activation or an expression to one sum a thread
  double addend_load = 450;  // time for a batch of loads from a matrix like D

  // Splits. The rates are one SM's.
  double partial_write = 40;          // rate
  double partial_read = 1930;         // rate
  double serial_latency = 1020;       // to deliver sums and be seen to
  double gather_latency = 378;        // for each batch of loads from each sharer
  double cluster_latency = 142;       // of the two cluster barriers
  double lone_cluster_latency = 737;  // likewise, where a block fills its SM
  double cluster_exchange = 48.5;     // rate through distributed shared memory
  double direct_store = 3.84;         // rate of stores straight from registers
  double reduce_launch = 636;         // time
  double reduce_latency = 8.15;       // for each slice
  double reduce_round = 807;          // for each batch of slices
  double stream_gather = 5020;        // rate of the whole GPU, when every block gathers at once
  double stream_step = 0.122;         // share more for a step, when blocks are at different K
  double hybrid_step = 0.0225;        // likewise, after waves of whole tiles
  double partial_spill = 0.338;       // share of the partial sums that L2 writes back to DRAM
  double stream_skew = 0.349;         // share of L2 reads that misses when blocks are at different K
};

}  // namespace raddle::detail
