// The producer's config, arguments and budget.
#pragma once

#include "kernels/gemm/params.cuh"
#include "kernels/lib/pipeline/config.cuh"

namespace raddle::detail {

inline constexpr int kQueueSlots = 16;

/// A list has no tensor maps, so a warpgroup loads it by cp.async, and every thread looks its jobs up itself.
constexpr bool has_job_queue(const MainloopConfig& config) {
  return config.grouped == Grouped::m_grouped || config.grouped == Grouped::k_grouped;
}
constexpr int queue_bytes(const MainloopConfig& config) { return has_job_queue(config) ? kQueueSlots * 40 + 16 : 0; }

/// The producer's first warp asks for tiles. The next is the queue's dispatcher, and the rest copy block scales
/// or gathered tokens.
constexpr int first_copying_warp(const MainloopConfig& config) { return has_job_queue(config) ? 2 : 1; }
constexpr int copying_warps(const MainloopConfig& config) {
  if (!config.has_block_scales()) return config.gathers ? 2 : 0;
  // Beside large tiles, A and B have a warp each, and so a scheduler each: see ScaleLoader.
  return config.consumers() > 1 && config.accumulators() >= 64 ? 2 : 1;
}

/// A grouped tile's tokens come in boxes of this many, so that a narrow tile loads little. Along M, that is a
/// consumer's.
constexpr int token_box_lines(const MainloopConfig& config) {
  if (config.tokens_along_m()) return config.row_blocks() * kWgmmaRows;
  return config.tile_n <= 64 ? 16 : 32;
}

/// Whether loads stop at the edges of M and N. The TMA units would fill the rest with zeros, but all of them
/// together do that to only some 12 lines a nanosecond, which is half as fast as DRAM.
constexpr bool trims_boxes(const MainloopConfig& config) { return config.grouped == Grouped::none; }

/// Whether an operand is two matrices, a dense gate's weights and its up projection's. Their boxes are not trimmed.
constexpr bool is_two_matrices(const MainloopConfig& config, const GateConfig& gate, Side side) {
  return config.grouped == Grouped::none && gate.pairs_halves() && side != config.token_side();
}

/// Whether an operand may stay in the stages from tile to tile. That pays where tiles are thin and K is short.
constexpr bool can_keep_operands(const MainloopConfig& config) {
  return config.uses_wgmma() && config.grouped == Grouped::none && !config.decodes() && size_of(config.input) > 1 &&
         config.family == Family::pingpong;
}

/// See Pacer. Only large tiles run for long enough to drift apart, and beside three consumers it has no register.
constexpr bool can_be_paced(const MainloopConfig& config) {
  return config.uses_wgmma() && config.grouped == Grouped::none && !config.decodes() && size_of(config.input) > 1 &&
         config.tile_m * config.tile_n > 128 * 128 && config.consumers() == 2;
}
inline constexpr int kPacePeriod = 8;  // k-blocks

struct ProducerConfig : MainloopConfig {
  GateConfig gate;  // which may pair the halves of the weights
  PipelineConfig pipeline;
  int queue_offset = 0;
  int registers =
      0;  // if set, the producer is a whole warpgroup, which hands the rest of its registers to the consumers
  bool prefetches = false;  // only a block that starts beside the last launch's has the time
};

/// What a whole producer warpgroup keeps.
constexpr int producer_registers(const TileConfig& config) {
  return config.grouped == Grouped::pointer_array ? 88 : config.warps_m == 12 ? 32 : 40;
}

/// Matrix `batch` of the GEMM uses matrix `first + batch * stride` of an operand's tensor map.
struct BatchIndex {
  int first = 0;
  int stride = 0;
};

/// Where groups divide D's columns, a second product may add to the first. Its operands have the other tensor maps.
struct SecondProduct {
  int first_k_block = 0x7fffffff;
  int a_batch_stride = 0;
};

constexpr bool takes_second_product(const MainloopConfig& config) {
  return config.uses_wgmma() && config.tokens_along_n() && size_of(config.input) == 2 && !config.decodes();
}

struct ProducerParams {
  TensorMap a;
  TensorMap b;
  TensorMap a_other;  // for the box that crosses the operand's edge, with only the lines inside; or its second matrix
  TensorMap b_other;
  GemmParams gemm;
  BatchIndex a_batch;
  BatchIndex b_batch;
  Hints hints;
  u32 k = 0;
  int b_box_lines = 0;   // of a dynamic-N kernel, which loads only what its widest tile needs
  int a_edge_lines = 0;  // 0 without such a box
  int b_edge_lines = 0;
  Strided<const void> tokens;  // where the kernel gathers them
  const int* token_of_row = nullptr;
  SecondProduct second;
};

/// The lines in which TMA moves the codes of packed weights, which are the longest that a box of words can have.
inline constexpr int kCodeLineBytes = 1024;

/// `a` and `a_other` are the codes, as (word, line, panel). The records are (word, group, panel).
struct DecodingProducerParams : ProducerParams {
  TensorMap records;
  TensorMap other_records;
  Divisor group_size;
  int panels = 0;  // of one matrix
};

}  // namespace raddle::detail
