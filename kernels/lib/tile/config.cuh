// What is fixed of a mainloop when it is compiled. M, N, A, B, rows and columns are the kernel's own.
#pragma once

#include "kernels/lib/packed/config.cuh"

namespace raddle::detail {

enum class Family : u8 {
  cooperative,  // TMA + WGMMA; all consumer warpgroups share each tile
  pingpong,     // TMA + WGMMA; two consumer warpgroups take tiles in turn
  multistage,   // cp.async + mma.sync
  vector,       // plain loads and f64 multiply-adds, for a matrix times a vector
  direct,       // plain loads and mma.sync in f64, for small matrices
};

/// What groups divide. Masked groups divide rows too, each in a matrix of its own.
enum class Grouped : u8 {
  none,
  m_grouped,      // the rows of the caller's D, which are called tokens
  k_grouped,      // K
  pointer_array,  // nothing: each is a GEMM of its own
};

inline constexpr int kNoGroup = -1;  // of rows that belong to none

/// Which of an operand's extents is contiguous: K, or the one that it shares with D.
enum class Major : u8 { k, mn };

enum class Side : u8 { a, b };

inline constexpr int kWgmmaRows = 64;

/// The bf16 values whose sum is an f32: see split.cuh.
inline constexpr int kSplitParts = 3;

/// How the result is divided among clusters, blocks and warps.
struct TileConfig {
  Family family = Family::cooperative;
  int arch = 90;
  bool swap_ab = false;  // the kernel computes the transpose of the caller's D
  Grouped grouped = Grouped::none;
  int tile_m = 0;
  int tile_n = 0;
  int tile_k = 0;
  int cluster_m = 1;  // blocks that share a tile of B by multicast
  int cluster_n = 1;  // blocks that share a tile of A
  int warps_m = 0;    // the math warps that share one output tile
  int warps_n = 0;
  int least_n = 0;           // if set, each tile has a width of its own, from this to tile_n
  bool whole_tiles = false;  // it has no code to split K, so it starts and ends sooner

  [[nodiscard]] constexpr int cluster_size() const { return cluster_m * cluster_n; }
  [[nodiscard]] constexpr bool dynamic_n() const { return least_n != 0; }
  /// Along N, a tile is only as wide as its tokens need. Along M, a thread has two tokens, whose scales fit its
  /// registers.
  [[nodiscard]] constexpr bool tokens_along_n() const { return grouped == Grouped::m_grouped && swap_ab; }
  [[nodiscard]] constexpr bool tokens_along_m() const { return grouped == Grouped::m_grouped && !swap_ab; }
  [[nodiscard]] constexpr bool uses_wgmma() const {
    return family == Family::cooperative || family == Family::pingpong;
  }
  /// Whether A and B go straight to registers. Such a kernel adds up K in an order of its own.
  [[nodiscard]] constexpr bool bypasses_shared_memory() const {
    return family == Family::vector || family == Family::direct;
  }
  /// Under WGMMA: the consumer warpgroups, and the blocks of 64 rows that each has of a tile.
  [[nodiscard]] constexpr int consumers() const { return family == Family::pingpong ? 2 : warps_m / 4; }
  [[nodiscard]] constexpr int row_blocks() const { return tile_m / (warps_m * 16); }
  /// Of a math thread.
  [[nodiscard]] constexpr int accumulators() const { return tile_m * tile_n / (warps_m * warps_n * kWarpSize); }

  friend constexpr bool operator==(const TileConfig&, const TileConfig&) = default;
};

/// How A and B reach the tensor cores.
struct OperandConfig {
  DType input = DType::bf16;
  DType b_input = input;
  bool tf32 = false;  // f32 operands are rounded and go through the tensor cores
  Major a_major = Major::k;
  Major b_major = Major::k;
  int stages = 0;
  bool promotes = false;  // adds the tensor cores' short accumulators to wider ones
  u8 a_block = 0;         // with block scales: the rows of A, and the columns of B, that share one
  u8 b_block = 0;
  bool gathers = false;    // each token of a grouped GEMM is looked up by an index
  bool unaligned = false;  // the lines of A and B may start on any element
  PackingConfig packing{};

  /// Whether A is packed weights, which the mainloop decodes to `input`.
  [[nodiscard]] constexpr bool decodes() const { return packing.group != 0; }
  [[nodiscard]] constexpr bool has_block_scales() const { return a_block != 0; }
  [[nodiscard]] constexpr bool is_exact_f32() const { return input == DType::f32 && !tf32; }
  /// Whether the tensor cores' int32 accumulators are promoted to 64 bits, because they could wrap over all of K.
  [[nodiscard]] constexpr bool widens() const { return input == DType::i8 && promotes; }
  /// Whether f32 is multiplied in bf16 parts. B is then those parts, and the mainloop splits A.
  [[nodiscard]] constexpr bool splits_f32() const { return input == DType::f32 && b_input == DType::bf16; }
  /// Whether the operands are f32 or f64, and keep all their bits.
  [[nodiscard]] constexpr bool is_full_precision() const { return is_exact_f32() || input == DType::f64; }
  /// The tiles of an operand that a stage holds.
  [[nodiscard]] constexpr int parts(Side side) const { return side == Side::b && splits_f32() ? kSplitParts : 1; }

  friend constexpr bool operator==(const OperandConfig&, const OperandConfig&) = default;
};

struct MainloopConfig : TileConfig, OperandConfig {
  /// fp8 runs along K, where no box can start or end at will. So each group's part of K is padded to whole k-blocks.
  [[nodiscard]] constexpr bool pads_groups() const { return grouped == Grouped::k_grouped && is_fp8(input); }
  /// The tokens are always the caller's A.
  [[nodiscard]] constexpr Side token_side() const { return swap_ab ? Side::b : Side::a; }
  [[nodiscard]] constexpr bool is_gathered(Side side) const { return gathers && side == token_side(); }
  /// Whether products and sums are f64. The f64 tensor cores of sm_80 and sm_90 take f32 as fast as the ordinary cores,
  /// or faster.
  [[nodiscard]] constexpr bool multiplies_in_f64() const {
    return input == DType::f64 || (is_exact_f32() && !splits_f32() && (arch == 80 || arch == 90));
  }
  /// Of the operands as the tensor cores take them.
  [[nodiscard]] constexpr DType product_type() const { return multiplies_in_f64() ? DType::f64 : input; }
  /// Of the accumulators that leave the mainloop.
  [[nodiscard]] constexpr DType total_type() const {
    if (input == DType::i8) return widens() ? DType::i64 : DType::i32;
    return multiplies_in_f64() ? DType::f64 : DType::f32;
  }
  [[nodiscard]] constexpr int accumulator_registers() const { return accumulators() * size_of(total_type()) / 4; }
  /// How much of K the Hopper kernel's tensor cores add up before a promotion.
  [[nodiscard]] constexpr int promotion_k() const { return splits_f32() ? tile_k : kScaleBlock; }
  /// Whether the Hopper kernel takes mma.sync: see WarpAccumulator.
  [[nodiscard]] constexpr bool multiplies_by_warp() const { return decodes() && tile_n <= (dynamic_n() ? 32 : 16); }
  /// Between the widths that a dynamic-N kernel has WGMMAs for. Each one adds to the time that it takes to compile.
  [[nodiscard]] constexpr int width_step() const { return tile_n - least_n < 64 && input != DType::i8 ? 8 : 16; }
  /// The narrowest of them that covers `columns`.
  [[nodiscard]] constexpr int width_for(int columns) const {
    return dynamic_n() ? max(least_n, (columns + width_step() - 1) & -width_step()) : tile_n;
  }

  friend constexpr bool operator==(const MainloopConfig&, const MainloopConfig&) = default;
};
static_assert(ends_without_padding<MainloopConfig>());

}  // namespace raddle::detail
