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

  /// Starts the product of the stage at `stage`, from row `first_row` of A's tile. Then calls `mainloop` with an
  /// accumulator to which it can add more stages, waits for all of them, and returns the sums.
  template <class Mainloop>
  static RADDLE_DEVICE Result run(SharedAddress stage, int first_row, Mainloop mainloop) {
    Accumulator accumulator(first_row);
    accumulator.issue(stage, false);
    mainloop(accumulator);
    arch::wgmma_wait<0>();
    accumulator.pin();
    return accumulator.sums_;
  }

  /// Starts one more batch.
  RADDLE_DEVICE void add(SharedAddress stage) { issue(stage, true); }

  /// Waits for every batch but the newest, so that their stages can be released.
  RADDLE_DEVICE void await_older_batches() const { arch::wgmma_wait<1>(); }

  Accumulator(const Accumulator&) = delete;
  Accumulator& operator=(const Accumulator&) = delete;

 private:
  using TileA = OperandTile<Config, Side::a>;
  using TileB = OperandTile<Config, Side::b>;

  // The first WGMMA overwrites the sums, so they start undefined.
  RADDLE_DEVICE explicit Accumulator(int first_row) : first_row_(first_row) {}

  RADDLE_DEVICE void issue(SharedAddress stage, bool accumulate) {
    const MatrixDescriptor<TileA> a(stage, first_row_);
    const MatrixDescriptor<TileB> b(stage, 0);
    pin();
    arch::wgmma_fence();
    RADDLE_UNROLL
    for (int k = 0; k < Config.tile_k; k += 32 / size_of(Config.input)) {
      RADDLE_UNROLL
      for (int block = 0; block < kRowBlocks; ++block) {
        arch::wgmma<Config.input, Config.tile_n, !TileA::kKMajor, !TileB::kKMajor>(
            sums_.values[block], a.moved(block * kWgmmaRows, k), b.moved(0, k), accumulate || k > 0);
      }
    }
    arch::wgmma_commit();
    pin();
  }

  /// Stops the compiler from moving any use of the sums across this point.
  RADDLE_DEVICE void pin() {
    RADDLE_UNROLL
    for (auto& block : sums_.values) {
      RADDLE_UNROLL
      for (auto& sum : block) arch::pin_register(sum);
    }
  }

  Result sums_;
  int first_row_;
};

}  // namespace raddle::detail
