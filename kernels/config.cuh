// KernelConfig: everything that is fixed when a kernel is compiled. Its name, source text and cache key derive from it.
#pragma once

#include "kernels/base.cuh"

namespace raddle::detail {

enum class Family : u8 {
  cooperative,  // TMA + WGMMA; all consumer warpgroups share each tile
  pingpong,     // TMA + WGMMA; two consumer warpgroups take tiles in turn
  multistage,   // cp.async + mma.sync
  repack,       // copies an operand into a form that the others can read
  reduce,       // adds up the partial sums of a parallel split
  table,        // turns group sizes into a table of tiles
};

/// What groups divide. Masked groups divide rows too, each in a matrix of its own.
enum class Grouped : u8 {
  none,
  rows,   // of the caller's D, which are the kernel's columns
  depth,  // K
  list,   // nothing: each is a product of its own
};

/// Which of an operand's extents is contiguous: K, or the one that it shares with D.
enum class Major : u8 { k, mn };

enum class Bias : u8 { none, per_column, per_row };

struct EpilogueConfig {
  DType d_type = DType::f32;
  bool d_column_major = false;
  bool d_aligned = false;  // unit stride; the base, the other strides and a line's length are multiples of 16 bytes
  bool has_c = false;
  DType c_type = DType::f32;
  bool c_aligned = false;  // row-major, of even width, and with lines that start on multiples of 16 bytes
  Bias bias = Bias::none;
  DType bias_type = DType::f32;
  Activation activation = Activation::none;

  friend constexpr bool operator==(const EpilogueConfig&, const EpilogueConfig&) = default;
};

/// M, N, A, B, rows and columns are the kernel's own: with `swap_ab` it computes the transpose of the caller's product.
struct KernelConfig {
  Family family = Family::cooperative;
  int arch = 90;
  DType input = DType::bf16;
  bool tf32 = false;  // f32 operands are rounded and go through the tensor cores
  bool swap_ab = false;
  Major a_major = Major::k;
  Major b_major = Major::k;
  int tile_m = 0;
  int tile_n = 0;
  int tile_k = 0;
  int stages = 0;
  int cluster_m = 1;  // blocks that share a tile of B by multicast
  int cluster_n = 1;  // blocks that share a tile of A
  int warps_m = 0;    // the math warps that share one output tile
  int warps_n = 0;
  EpilogueConfig epilogue{};
  int least_n = 0;  // if set, each tile has a width of its own, from this to tile_n
  Grouped grouped = Grouped::none;

  [[nodiscard]] constexpr bool flexible() const { return least_n != 0; }
  /// Whether a tile's columns may end before both the tile and D do.
  [[nodiscard]] constexpr bool ends_early() const {
    return flexible() || grouped == Grouped::rows || family == Family::reduce;
  }
  /// Between the widths that a flexible kernel has WGMMAs for. Each one adds to the time that it takes to compile.
  [[nodiscard]] constexpr int width_step() const { return tile_n - least_n < 64 && input != DType::i8 ? 8 : 16; }
  /// The narrowest of them that covers `columns`.
  [[nodiscard]] constexpr int width_for(int columns) const {
    return flexible() ? larger(least_n, (columns + width_step() - 1) & -width_step()) : tile_n;
  }
  [[nodiscard]] constexpr bool uses_wgmma() const {
    return family == Family::cooperative || family == Family::pingpong;
  }
  [[nodiscard]] constexpr bool multiplies() const { return uses_wgmma() || family == Family::multistage; }

  friend constexpr bool operator==(const KernelConfig&, const KernelConfig&) = default;
};

}  // namespace raddle::detail
