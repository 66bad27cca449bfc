// What both kinds of accumulator need to issue a stage's WGMMAs.
#pragma once

#include "kernels/gemm_sm90/mainloop/config.cuh"
#include "kernels/lib/arch/arch.cuh"
#include "kernels/lib/tile/accumulators.cuh"

namespace raddle::detail {

/// Tells WGMMA where a tile of an operand lies in shared memory, and how it is laid out.
template <class Tile>
class MatrixDescriptor {
 public:
  /// For the tile of the stage at `stage`, from its row `first` on.
  RADDLE_DEVICE MatrixDescriptor(SharedAddress stage, int first)
      : low_(((stage & kAddressMask) + static_cast<u32>(Tile::kOffset + at<kUnswizzled>(first, 0))) >> 4 |
             kSlabStride >> 4 << 16) {}

  /// The hardware swizzles the addresses that it derives, so a descriptor moves by unswizzled offsets.
  [[nodiscard]] RADDLE_DEVICE u64 moved(int rows, int k, int part = 0) const {
    return kHigh << 32 | (low_ + static_cast<u32>((at<kUnswizzled>(rows, k) + part * Tile::kShape.bytes()) >> 4));
  }

 private:
  static constexpr layout::Layout kUnswizzled = Tile::kLayout.layout;
  static constexpr u32 kAddressMask = 0x3ffff;
  static constexpr u32 kSlabStride = Tile::kKMajor ? 16 : Tile::kShape.slab_bytes();  // K-major: never used
  static constexpr u64 kEightLineStride = 8 * Tile::kShape.width();
  static constexpr u64 kSwizzleMode = 4 - Tile::kLayout.swizzle.bits;
  static constexpr u64 kHigh = kEightLineStride >> 4 | kSwizzleMode << 30;

  u32 low_;  // the half that holds the address
};

/// One warpgroup's operands in a stage.
template <const WgmmaConfig& Config>
class StageOperands {
 public:
  static constexpr int kSliceK = 32 / size_of(Config.input);  // what one WGMMA takes of K

  RADDLE_DEVICE StageOperands(SharedAddress stage, int first_row) : a_(stage, first_row), b_(stage, 0) {}

  /// Issues the WGMMA for 64 rows from `row`, `Width` columns from `column`, and the slice at `k`.
  template <int Width>
  RADDLE_DEVICE void multiply(AccType<Config.input>* acc, int row, int column, int k, bool accumulate) const {
    arch::wgmma<Config.input, Width, !TileA::kKMajor, !TileB::kKMajor, Config.b_input>(acc, a_.moved(row, k),
                                                                                       b_.moved(column, k), accumulate);
  }

  /// Sets `acc` to the product over block `block` of K, for a promotion.
  template <int Width>
  RADDLE_DEVICE void multiply_block(float* acc, int row, int column, int block) const {
    RADDLE_UNROLL
    for (int k = 0; k < kScaleBlock; k += kSliceK) multiply<Width>(acc, row, column, block * kScaleBlock + k, k > 0);
  }

 private:
  using TileA = OperandTile<Config, Side::a>;
  using TileB = OperandTile<Config, Side::b>;

  MatrixDescriptor<TileA> a_;
  MatrixDescriptor<TileB> b_;
};

/// The accumulators of one warpgroup's rows of a tile.
template <const WgmmaConfig& Config>
using WarpgroupAcc =
    Accumulators<AccType<Config.total_type()>, Config.row_blocks(), Config.tile_n / Fragment::kColumns, kWgmmaRows>;

/// A WGMMA's width is part of the instruction. So this bisects for the narrowest of those from `Least` to `Most` that
/// covers `width`, and calls `use` with it as a Constant.
template <int Least, int Most, int Step, class Use>
RADDLE_DEVICE void with_width(int width, Use use) {
  if constexpr (Least < Most) {
    constexpr int kMiddle = (Least + Most) / 2 / Step * Step;
    if (width > kMiddle) {
      with_width<kMiddle + Step, Most, Step>(width, use);
    } else {
      with_width<Least, kMiddle, Step>(width, use);
    }
  } else {
    use(Constant<Most>{});
  }
}

}  // namespace raddle::detail
