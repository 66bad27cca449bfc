// WGMMA, made safe. While a batch is in flight the tensor cores own its registers, and touching them is undefined.
// So the sums do not exist for a kernel until every batch has finished: Accumulator::run() returns them.
#pragma once

#include "kernels/arch/arch.cuh"
#include "kernels/geometry.cuh"
#include "kernels/tile/sums.cuh"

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
  [[nodiscard]] RADDLE_DEVICE u64 moved(int rows, int k) const {
    return kHigh << 32 | (low_ + static_cast<u32>(at<kUnswizzled>(rows, k) >> 4));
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

/// One warpgroup's product of its rows of a tile with all of the columns.
template <const KernelConfig& Config>
class Accumulator {
  static constexpr int kRowBlocks = hopper_geometry(Config).row_blocks;

 public:
  using Result = Sums<Sum<Config.input>, kRowBlocks, Config.tile_n / Fragment::kColumns, kWgmmaRows>;

  /// Calls `mainloop` with an accumulator for the rows from `first_row` of A's tile and for `width` columns, to which
  /// it adds at least one stage. Then waits for all of them, and returns the sums.
  template <class Mainloop>
  static RADDLE_DEVICE Result run(int first_row, int width, Mainloop mainloop) {
    Accumulator accumulator(first_row, width);
    accumulator.pin();
    mainloop(accumulator);
    arch::wgmma_wait<0>();
    accumulator.pin();
    return accumulator.sums_;
  }

  /// Starts on the first stage, if the width is fixed.
  RADDLE_DEVICE void start(SharedAddress stage) {
    static_assert(!Config.flexible());
    issue<Config.tile_n, 0, kSlices>({{stage, first_row_}, {stage, 0}}, true);
  }

  /// Adds a stage, or the first half of it if the rest is known to be zeros. Calls `older_done` as soon as the stages
  /// before it have been read.
  template <class Done>
  RADDLE_DEVICE void add(SharedAddress stage, bool whole, Done older_done) {
    add_with_width<Config.width_for(0), Config.tile_n>({{stage, first_row_}, {stage, 0}}, whole, older_done);
  }

  Accumulator(const Accumulator&) = delete;
  Accumulator& operator=(const Accumulator&) = delete;

 private:
  using TileA = OperandTile<Config, Side::a>;
  using TileB = OperandTile<Config, Side::b>;

  static constexpr int kSliceK = 32 / size_of(Config.input);
  static constexpr int kSlices = Config.tile_k / kSliceK;
  static constexpr int kEarlySlices = kSlices / 2;

  struct Operands {
    MatrixDescriptor<TileA> a;
    MatrixDescriptor<TileB> b;
  };

  /// ptxas must see where the sums begin, or it keeps the last tile's alive all through its epilogue. With a fixed
  /// width the first WGMMA overwrites them. A flexible one would cover only some.
  RADDLE_DEVICE Accumulator(int first_row, int width) : first_row_(first_row), width_(width) {
    if constexpr (Config.flexible()) sums_ = {};
  }

  /// A WGMMA's width is part of the instruction, so this bisects for the one to use.
  template <int Least, int Most, class Done>
  RADDLE_DEVICE void add_with_width(const Operands& operands, bool whole, Done older_done) {
    if constexpr (Least < Most) {
      constexpr int kStep = Config.width_step();
      constexpr int kMiddle = (Least + Most) / 2 / kStep * kStep;
      if (width_ > kMiddle) {
        add_with_width<kMiddle + kStep, Most>(operands, whole, older_done);
      } else {
        add_with_width<Least, kMiddle>(operands, whole, older_done);
      }
    } else {
      issue<Most, 0, kEarlySlices>(operands, false);
      arch::wgmma_wait<1>();
      older_done();
      if (whole) issue<Most, kEarlySlices, kSlices>(operands, false);
    }
  }

  /// One batch: the slices [First, Last) of a stage.
  template <int Width, int First, int Last>
  RADDLE_DEVICE void issue(const Operands& operands, bool overwrite) {
    arch::wgmma_fence();
    RADDLE_UNROLL
    for (int k = First * kSliceK; k < Last * kSliceK; k += kSliceK) {
      RADDLE_UNROLL
      for (int block = 0; block < kRowBlocks; ++block) {
        arch::wgmma<Config.input, Width, !TileA::kKMajor, !TileB::kKMajor>(
            sums_.values[block], operands.a.moved(block * kWgmmaRows, k), operands.b.moved(0, k), !overwrite || k > 0);
      }
    }
    arch::wgmma_commit();
  }

  /// Stops the compiler from moving any use of the sums across this point.
  RADDLE_DEVICE void pin() {
    RADDLE_UNROLL
    for (auto& block : sums_.values) arch::pin_registers<Config.tile_n>(block);
  }

  Result sums_;
  int first_row_;
  int width_;
};

}  // namespace raddle::detail
