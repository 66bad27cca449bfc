// A piece of a Hopper consumer's tile: 64 rows of finished elements, on their way from registers to shared memory.
#pragma once

#include "kernels/epilogue/finisher.cuh"
#include "kernels/geometry.cuh"

namespace raddle::detail {

RADDLE_DEVICE int thread_in_warpgroup() { return arch::thread_index() % kWarpgroupSize; }

template <const KernelConfig& Config>
struct TilePiece {
  using Element = typename Finisher<Config>::Element;

  static constexpr HopperGeometry kGeometry = hopper_geometry(Config);
  static constexpr layout::SwizzledLayout kLayout = shared_layout(kGeometry.piece);  // (row, column)
  static constexpr int kBytes = kGeometry.piece.bytes();
  static constexpr int kFragments = kGeometry.piece_columns / Fragment::kColumns;
  static constexpr bool kColumnMajor = Config.epilogue.d_column_major;

  typename Finisher<Config>::Packed fragments[kFragments];

  static RADDLE_DEVICE SharedAddress buffer_of(int consumer) {
    return arch::shared_base() +
           static_cast<u32>(kGeometry.staging_offset + consumer * kGeometry.pieces_per_round * kBytes);
  }

  /// Pieces count along the columns first.
  template <class Tile>
  static RADDLE_DEVICE TilePiece finish(const Tile& tile, int index) {
    TilePiece piece;
    RADDLE_UNROLL
    for (int i = 0; i < kFragments; i += kGeometry.epilogue_batch) {
      tile.template finish<kGeometry.epilogue_batch>(index * kFragments + i, &piece.fragments[i]);
    }
    return piece;
  }

  /// Writes this warp's 16 rows of a piece.
  RADDLE_DEVICE void stage(SharedAddress piece) const {
    const int lane = thread_in_warpgroup() % kWarpSize;
    const int first_row = thread_in_warpgroup() / kWarpSize * Fragment::kRows;
    const auto address = [&](int row, int column) {
      return piece + static_cast<u32>(at<kLayout>(first_row + row, column));
    };
    if constexpr (sizeof(Element) == 2) {
      using Lines = MatrixLines<kColumnMajor>;
      RADDLE_UNROLL
      for (int i = 0; i < kFragments; i += 2) {
        const SharedAddress line = address(at<Lines::kRow>(lane), at<Lines::kColumn>(lane) + i * Fragment::kColumns);
        if (i + 1 < kFragments) {
          arch::store_matrices<kColumnMajor, 4>(
              line, {fragments[i][0], fragments[i][1], fragments[i + 1][0], fragments[i + 1][1]});
        } else {
          arch::store_matrices<kColumnMajor, 2>(line, fragments[i]);
        }
      }
    } else {
      RADDLE_UNROLL
      for (int i = 0; i < kFragments; ++i) {
        const auto pairs = __builtin_bit_cast(typename Finisher<Config>::PairOfPairs, fragments[i]);
        RADDLE_UNROLL
        for (int value = 0; value < 4; value += kColumnMajor ? 1 : 2) {
          const SharedAddress target =
              address(at<Fragment::kRow>(lane, value), at<Fragment::kColumn>(lane, value) + i * Fragment::kColumns);
          if constexpr (kColumnMajor) {
            arch::store_shared(target, pairs[value / 2][value % 2]);
          } else {
            arch::store_shared(target, pairs[value / 2]);
          }
        }
      }
    }
  }
};

}  // namespace raddle::detail
