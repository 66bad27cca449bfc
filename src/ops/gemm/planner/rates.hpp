// The constants of the cost model, for Hopper. Times are in nanoseconds, and rates in bytes a nanosecond.
// These are for accurate fp8, packed weights, groups, gates and a large unaligned D; plain_rates.hpp has the fit for
// other dense GEMMs.
// benchmarks/fit_rates.py reads and rewrites them, so every field is a double with a number.
#pragma once

namespace raddle::detail {

struct Rates {
  // One k-block of one block.
  double cycle = 0.417;             // time of a tensor-core cycle, under load
  double shared_read = 270;         // rate of WGMMA's operand reads
  double ingress = 135;             // rate from L2 into one SM, by cp.async
  double load_latency = 903;        // from a stage's release until it is full again
  double queueing = 28.1;           // more when DRAM is busy all the time
  double k_block_overhead = 62.5;   // time for barriers and descriptors
  double lone_consumer = 8.56;      // more time in a ping-pong block with one tile, whose other consumer idles
  double multicast_latency = 63.9;  // more latency when a stage also waits for a neighbour
  double dynamic_n_k_block = 2.63;  // more time to choose a width
  double request = 0.572;           // time for TMA to ask for one line of a box
  double straddle = 0.492;          // share more, for a line that crosses a 128-byte border
  double split_sector = 3.1;        // likewise, for lines that start in the middle of a sector
  double crowded_copies = 0.265;    // share more, where half-SM blocks fill the GPU
  double crowded_parallel = 1.2;    // likewise, with a reduce kernel among them
  double hot_line = 0.0146;         // time for L2 to serve one line to one cluster
  double hot_split_line = 2.95;     // likewise, if it starts in the middle of a sector
  double k_block_sharpness = 7.36;  // exponent of the soft maximum over a k-block's limits
  double l2_straddle = 0.611;       // the same share for L2
  double l2_sector = 0.0979;        // likewise, for lines that start in the middle of a sector

  // Accurate fp8.
  double promotion = 2.66;              // time from a batch's end to the next one's start, less the additions
  double promoted_sum = 0.24;           // time for a consumer to add one sum a thread
  double promotion_ahead = 0.252;       // share of both that is left where the next commit group runs meanwhile
  double promotion_contention = 0.152;  // time that the tensor cores lose to that
  double block_scaling = 2.66;          // factor on both, under block scales
  double column_scaling = 9.88;         // likewise, with a scale for each column
  double scale_copy = 0.0293;           // time that the tensor cores lose to a byte of scales
  double promotion_sharpness = 3.13;    // exponent of the soft maximum over a consumer's time and the tensor cores'

  // Packed weights.
  double decode = 0.0145;           // time for an SM to decode one weight of int4
  double decode_e2m1 = 1.11;        // factor for mxfp4 and nvfp4
  double decode_nf4 = 1.72;         // likewise
  double decode_bytes = 1.33;       // likewise for int8 and fp8
  double decode_latency = 0.0681;   // share more for a lone consumer
  double decode_dynamic_n = 0.507;  // share more, where the choice of a width parts the decoding from the WGMMAs
  double decode_wgmma = 0.00547;    // time more a weight, to hand it to WGMMA
  double decode_mma = 0.00024;      // likewise, to mma.sync, for each token
  double decode_tensor = 0.949;     // factor on the tensor cores' time
  double decode_sharpness = 3.21;   // exponent of the soft maximum over both
  double decode_energy = 0.0601;    // share of the decoding that counts even where it overlaps
  double decode_exchange = 0.456;   // factor on the time to add up a split in a cluster

  // The whole GPU. It runs at its power limit, so work costs some clock even where it overlaps: the "energy" shares.
  double l2_read = 19500;         // rate
  double merging_sms = 4.71;      // neighbours whose requests for one line can be merged
  double unmerged = 0.234;        // share of the requests that neighbouring SMs could merge, but do not
  double line_end_fill = 0.0032;  // time to fill the rest of a line with zeros, past the end of M or N
  double l2_write = 9470;         // rate
  double dram_efficiency = 1.06;  // factor on the bus's peak
  double shared_miss = 0.198;     // share more, for a line that several clusters miss
  double l2_energy = 0.127;
  double dram_energy = 0.0442;
  double work_energy = 0.107;
  double tensor_energy = 0.05;  // the tensor cores spend it on a tile's padding too
  double sharpness = 7.47;      // exponent of the soft maximum over limits that overlap

  // Times, once a launch.
  double launch = 1590;
  double first_load = 59.9;          // more without a prefetch
  double first_stage = 46.1;         // rate at which the first stage fills
  double first_copies = 0.126;       // share of a k-block's requests that nothing hides
  double first_hot_lines = 8.42;     // factor on the time of lines that many clusters read, while they all miss
  double turnover = 4470;            // the least between launches whose half-SM blocks take every SM
  double turnover_sharpness = 5.66;  // exponent of the soft maximum with it
  double late_launch = 105;          // more when the next launch cannot start up beside it
  double cluster_launch = 442;       // more in clusters

  // Once a tile.
  double tile_overhead = 285;   // time to drain and restart the tensor cores
  double dynamic_n_tile = 292;  // more time to zero the sums
  double exposed_end = 0.967;   // share of the last stores and the reduction during which DRAM idles
  double finish = 368;          // rate from sums to the staging buffer
  double store = 49.9;          // rate of one SM's TMA stores
  double store_stage = 373;     // time for a store stage
  double thread_store = 33.4;   // rate of one SM's stores to an unaligned D
  // Estimated, not fitted.
  double row_scaling = 10;  // time for a consumer to apply row and column scales to one sum a thread
  double activation = 45;   // time for a consumer to apply a nonlinear activation or an expression to one sum a thread
  double exponential = 14;  // likewise, for an exponential and its share of a row's sum
  double gate = 12;         // likewise, for a dense gate
  double gate_derivative = 30;  // likewise, for its derivative
  double block_scaled_sum = 7;  // time more for each of a thread's sums past 64, in a dense block-scaled tile
  double residual_load = 450;   // time for a batch of loads from a matrix like D

  // Grouped GEMMs.
  double table = 3000;           // time to read the groups and number their tiles
  double last_tiles = 0.09;      // share of a wave's DRAM time that the last tiles, too few to keep it busy, add
  double drawn_dram = 0.07;      // share of DRAM's time that the tensor cores wait for
  double drawn_padding = 1.99;   // factor on the work of tiles' parts that lie past the edge of D
  double most_padding = 0.15;    // that counts there: under a thin D every tile is mostly empty
  double drawn_pingpong = 0.11;  // share more for ping-pong consumers

  // Splits. The rates are one SM's.
  double partial_write = 48.8;        // rate
  double partial_read = 463;          // rate
  double serial_latency = 1550;       // to deliver sums and be seen to
  double gather_latency = 346;        // for each batch of loads from each sharer
  double cluster_latency = 79.9;      // of the two cluster barriers
  double lone_cluster_latency = 256;  // likewise, where a block fills its SM
  double cluster_exchange = 21.7;     // rate through distributed shared memory
  double direct_store = 3.41;         // rate of stores straight from registers
  double reduce_launch = 783;         // time
  double reduce_latency = 3.25;       // for each slice
  double reduce_round = 987;          // for each batch of slices
  double stream_gather = 3620;        // rate of the whole GPU, when every block gathers at once
  double stream_k_skew = 0.0931;      // share more for a k-block, when blocks are at different K
  double hybrid_skew = 0.0209;        // likewise, after waves of whole tiles
  double partial_spill = 1.06;        // share of the partial sums that L2 writes back to DRAM
  double stream_skew = 0.418;         // share of L2 reads that misses when blocks are at different K

  // Terms that only the fit of plain_rates.hpp counts.
  double shared_write = 0;      // factor on the time that TMA takes of shared memory to write a stage
  double issue = 0;             // time for the producer to take a stage
  double issue_box = 0;         // likewise, to ask for a box
  double short_k = 0;           // share more for a request whose line K cuts short
  double short_run = 0;         // share more for DRAM, where a box takes 128 bytes of each K-major line
  double short_mn_run = 0;      // likewise, of an MN-major line
  double dram_write = 1;        // factor on DRAM's time for the bytes of D
  double split_write = 0;       // more, where D's lines start in the middle of a sector
  double drift = 0;             // share of L2 reads that misses in a long launch that is not paced
  double drift_k_blocks = 1;    // after which half of that does
  double sustained_shared = 0;  // share of shared memory's time that the power limit adds to a long launch
  double sustained_l2 = 0;      // likewise, of L2's
  double sustained_dram = 0;    // likewise, of DRAM's
  double sustained_time = 1;    // of the tensor cores, in a launch to which it adds half of that
  double split_code = 0;        // time more to start and end a kernel that can split K
  double dynamic_n_launch = 0;  // likewise, a kernel with a dynamic N
  double consumer_launch = 0;   // likewise, for each consumer
};

}  // namespace raddle::detail
