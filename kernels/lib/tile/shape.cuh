// The shape of a tile in shared memory, which TMA, the tensor cores and the host must agree on.
#pragma once

#include "kernels/lib/tile/config.cuh"

namespace raddle::detail {

/// `lines` lines of `length` contiguous elements. A swizzle spans at most 128 bytes, so the lines are cut into slabs
/// of one swizzle's width, and the slabs lie one after another. A slab is what one TMA box fills.
struct TileShape {
  int length = 0;
  int lines = 0;
  int element_bytes = 0;
  bool rows_are_lines = true;  // coordinates are (line, element); otherwise (element, line)

  /// Bytes of a line in one slab.
  [[nodiscard]] constexpr int width() const {
    int bytes = 128;
    while (bytes > 16 && length * element_bytes % bytes != 0) bytes /= 2;
    return bytes;
  }
  [[nodiscard]] constexpr int slab_length() const { return width() / element_bytes; }
  [[nodiscard]] constexpr int slabs() const { return length / slab_length(); }
  [[nodiscard]] constexpr int slab_bytes() const { return lines * width(); }
  [[nodiscard]] constexpr int line_bytes() const { return length * element_bytes; }
  [[nodiscard]] constexpr int bytes() const { return lines * line_bytes(); }
};

constexpr TileShape tile_shape(int rows, int columns, bool row_major, DType type) {
  return row_major ? TileShape{columns, rows, size_of(type), true} : TileShape{rows, columns, size_of(type), false};
}

/// A stage's tile of A as (m, k), or of B as (n, k).
constexpr TileShape operand_shape(const MainloopConfig& config, Side side) {
  return side == Side::a ? tile_shape(config.tile_m, config.tile_k, config.a_major == Major::k, config.input)
                         : tile_shape(config.tile_n, config.tile_k, config.b_major == Major::k, config.b_input);
}

constexpr PackedTile packed_tile(const MainloopConfig& config, bool pairs_halves = false) {
  return {config.packing, config.tile_m, config.tile_k, pairs_halves ? 2 : 1};
}

/// A stage holds A's tile, then B's or those of its parts.
constexpr int offset_in_stage(const MainloopConfig& config, Side side) {
  if (side == Side::a) return 0;
  if (!config.decodes()) return operand_shape(config, Side::a).bytes();
  return round_up(packed_tile(config).bytes(), 1024);
}
constexpr int stage_bytes(const MainloopConfig& config) {
  return offset_in_stage(config, Side::b) + config.parts(Side::b) * operand_shape(config, Side::b).bytes();
}

/// How many blocks need the same tile of an operand. Each loads its part of the lines for all of them.
constexpr int multicast_count(const MainloopConfig& config, Side side) {
  return side == Side::a ? config.cluster_n : config.cluster_m;
}

/// How many rows of a tile of A, or columns of B, share a block scale wherever the tile starts.
constexpr int scale_strip(const MainloopConfig& config, Side side) {
  int strip = side == Side::a ? config.a_block : config.b_block;
  const int grain = side == Side::a ? 64 : config.dynamic_n() ? config.width_step() : config.tile_n;
  while (grain % strip != 0) strip /= 2;
  return strip;
}
constexpr int scale_count(const MainloopConfig& config, Side side) {
  const int count = (side == Side::a ? config.tile_m : config.tile_n) / scale_strip(config, side);
  return side == Side::b && config.b_block == 1 ? round_up(count, 16) : count;
}

/// Where an operand's scale `index` lies among a stage's. Those of single columns are dealt out so that one load
/// brings a lane its pairs for two fragments.
constexpr u32 scale_slot(const MainloopConfig& config, Side side, u32 index) {
  if (side == Side::a || config.b_block != 1) return index;
  return (index & ~14U) | (index & 6) << 1 | (index & 8) >> 2;
}

/// Beside each stage, each block of its K has B's scales, then A's.
constexpr int scale_offset(const MainloopConfig& config, Side side) {
  return side == Side::b ? 0 : round_up(scale_count(config, Side::b) * 4, 16);
}
constexpr int scale_block_bytes(const MainloopConfig& config) {
  if (!config.has_block_scales()) return 0;
  return scale_offset(config, Side::a) + round_up(scale_count(config, Side::a) * 4, 16);
}
constexpr int scale_stage_bytes(const MainloopConfig& config) {
  return scale_block_bytes(config) * config.tile_k / kScaleBlock;
}

}  // namespace raddle::detail
